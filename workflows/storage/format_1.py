"""Migrates format 1, which listed that release's own records by their import paths.

The paths here are only labels: nothing is imported by them.
"""

import io
import json
from typing import Any

import numpy as np

from bayesaudit.workflows.storage.netcdf import prior_named


class _Record(dict[str, Any]):
    """A record's fields, and the name of its class."""

    name: str

    def only(self, *keys: str) -> dict[str, Any]:
        return {key: self[key] for key in keys}


def migrated(archive: bytes) -> dict[str, Any]:
    """The document of format 2, from the ``.npz`` archive that format 1 holds."""
    root = _decoded(archive)
    problem, solution = root["problem"], root["solution"]
    return {
        **{key: root[key] for key in ("method", "options", "seed", "seconds", "fingerprint")},
        "model": {"name": problem["model"].name, "arguments": problem["model"]},
        "design": problem["design"],
        "n_dropped": root["dropped_earlier"],
        **_statistics_and_prior(problem),
        "posterior": _posterior(solution["posterior"]),
        **solution.only("evidence", "findings", "details", "sample_stats", "objective_path"),
        "rows": root["rows"],
    }


def _decoded(archive: bytes) -> dict[str, Any]:
    arrays = np.load(io.BytesIO(archive), allow_pickle=False)
    manifest, records = json.loads(arrays["manifest"].tobytes()), list[Any]()

    def decode(node: Any) -> Any:
        match node:
            case list(items) | {"list": items}:
                return tuple(map(decode, items))
            case {"dict": pairs}:
                return dict(decode(pairs))
            case {"array": int(position)}:
                return arrays[f"arr_{position}"]
            case {"index": labels}:
                return decode(labels)
            case {"record": int(position)}:
                return records[position]
        return node

    for path, fields in manifest["records"]:
        record = _Record({key: decode(node) for key, node in fields.items()})
        record.name = path.rpartition(".")[2]
        if record.name == "Jeffreys":
            records.append(None)
        else:
            records.append(prior_named(record.name, record) if ".priors." in path else record)
    return decode(manifest["root"])


def _statistics_and_prior(problem: _Record) -> dict[str, Any]:
    match problem.name:
        case "ProportionProblem":
            statistics, prior = problem.only("successes", "failures"), None
        case "DiscriminantProblem":
            statistics, prior = problem["summaries"], None
        case "GaussianClassifierProblem":
            statistics = problem["summaries"]
            prior = problem["prior"] | problem.only("used", "class_priors")
            prior["scale_root"] = prior.pop("root")
        case "LogisticProblem":
            statistics = problem["summary"] | problem.only("is_separable")
            held = problem["prior"]
            prior = held.only("origin", "mean") | {"basis": held["root"], "mixture": None}
            prior["precision_factor"] = held["precision_root"]
        case "MixtureProblem":
            statistics, held = {"count": problem["row_count"]}, problem["prior"]
            prior = held["frame"].only("origin", "scale") | held.only("noise")
            prior["components"] = _components(held["belief"])
        case _:
            statistics, prior = problem["summary"], _regression_prior(problem)
    return {"statistics": statistics, "prior": prior}


def _regression_prior(problem: _Record) -> dict[str, Any]:
    match problem.name:
        case "LqProblem":
            return {}
        case "HierarchicalProblem":
            return {"intercept_sd": problem["level_sd"], "noise": problem["unit"]["noise"]}
        case "FullProblem":
            held = problem["prior"]
            predictors, responses = np.split(held["origin"], [-held["scale_factor"].shape[1]])
            centring = held.only("has_intercept") | {
                "predictors": predictors,
                "responses": responses,
            }
            return held.only("rows", "df", "scale_factor") | {
                "centring": centring,
                "convention": None,
            }
        case "SeparateProblem":
            return {"outputs": [_regression_prior(part) for part in problem["parts"]]}
    prior = problem["belief"] | {"widths": {"values": np.ones(1), "log_weights": np.zeros(1)}}
    if problem.name == "LearnedProblem":
        return {"coefficients": prior, "maximum": problem["maximum"], "relearns": False}
    return {"coefficients": prior}


def _components(record: _Record) -> dict[str, Any]:
    kept = record.only("concentrations", "centres", "df", "scales")
    return kept | {"mean_precisions": record["strengths"]}


def _posterior(posterior: _Record) -> dict[str, Any] | None:
    """None for a closed form that is worked out again."""
    if posterior.name in ("BeliefPosterior", "SinglePosterior"):
        components = _components(posterior["belief"])
        return {"kind": "mixture parameters", "components": components, "seed": posterior["seed"]}
    if "draws" not in posterior:
        return None
    state = posterior.only("draws", "chains")
    match posterior.name:
        case "SampledPosterior":
            return state | {"kind": "draws"}
        case "GenerativeDraws":
            return state | {"kind": "draws of a generative classifier"}
        case "LabelledPosterior" | "PartitionPosterior":
            kind = "exact mixture" if posterior.name == "PartitionPosterior" else "mixture draws"
            return state | {"kind": kind, "given_labels": _components(posterior["beliefs"])}
        case "PenalisedEstimate":
            return state | posterior.only("forecast") | {"kind": "penalised estimate"}
        case "ClassicalEstimate" | "WaldEstimate":
            is_t = "residual_df" in posterior and posterior["problem"]["model"]["noise_sd"] is None
            state |= {"df": posterior["residual_df"] if is_t else np.inf}
            return state | posterior.only("standard_errors") | {"kind": "maximum likelihood"}
    return state | {"kind": "point estimate"}
