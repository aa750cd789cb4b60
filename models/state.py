"""What a saved fit keeps of a model, a prior or a posterior."""

import dataclasses
from typing import Any

type State = dict[str, Any]
"""Plain values, arrays, `ba.priors`, and lists and dicts of those.

A dataclass is saved as the dict of its fields. The keys are part of the file format.
"""


def fields_of(record: Any, *, but: str = "") -> State:
    """A dataclass's fields by name. Unlike `dataclasses.asdict`, it copies no array."""
    names = (each.name for each in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if name != but}
