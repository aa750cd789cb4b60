"""From ``--prior`` to a model's ``prior``. The text is parsed, and never run."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayesaudit.errors import InputError, suggestion
from bayesaudit.models import priors
from bayesaudit.models.priors.named import UnknownNameError

# A name may hold anything, so the prior starts at the first = that one of ba.priors follows.
_NAMED = re.compile(rf"(?!(?:{'|'.join(priors.__all__)})\()(.+?)=\s*([A-Z]\w*\(.*)")
_EXAMPLES = "such as 'JZS()' or 'smoke=Normal(-200, sd=50)'"


def prior_of(texts: Sequence[str]) -> Any:
    """One prior for the whole model, or any number by name."""
    matches = [_NAMED.fullmatch(text.strip()) for text in texts]
    named = {match[1].strip(): _parsed(match[2]) for match in matches if match}
    if len(named) == len(texts):
        return named
    if len(texts) > 1:
        raise InputError(f"Repeat --prior only with a different NAME= each time, {_EXAMPLES}.")
    return _parsed(texts[0])


def _parsed(text: str) -> Any:
    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        if (name := ast.unparse(node.func)) not in priors.__all__:
            raise InputError(f"--prior: '{name}' is no prior. {suggestion(name, priors.__all__)}")
        keywords = {str(each.arg): value(each.value) for each in node.keywords}
        return getattr(priors, name)(*map(value, node.args), **keywords)

    try:
        if isinstance(tree := ast.parse(text.strip(), mode="eval").body, ast.Call):
            return value(tree)
    except InputError:
        raise
    except TypeError as error:
        raise InputError(f"--prior '{text}': {str(error).replace('.__init__', '')}.") from None
    except (SyntaxError, ValueError):
        pass
    raise InputError(f"--prior takes one of ba.priors with plain numbers, {_EXAMPLES}: '{text}'.")


def with_own_names(models: Mapping[str, Any], data: Any) -> dict[str, Any]:
    """Each model with those of the named priors that it has. A name that none has is an error."""
    kept, missed = {}, dict[str, list[InputError]]()
    for title, model in models.items():
        while isinstance(prior := getattr(model, "prior", None), Mapping):
            try:
                with warnings.catch_warnings(action="ignore"):  # The comparison gives them.
                    model.on(data)
                break
            except UnknownNameError as error:
                missed.setdefault(error.name, []).append(error)
                rest = {name: own for name, own in prior.items() if name != error.name}
                model = replace(model, prior=rest)
        kept[title] = model
    for errors in missed.values():
        if len(errors) == len(models):
            raise max(errors, key=lambda error: len(str(error)))
    return kept
