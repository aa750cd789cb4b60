import itertools
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesaudit.errors import InputError
from bayesaudit.models.network.model import DiscreteNetwork

# The fuel gauge of Bishop (2006), section 8.2.1.
FUEL = {
    "battery": {"charged": 0.9, "flat": 0.1},
    "fuel": {"full": 0.9, "empty": 0.1},
    "gauge": (
        ["battery", "fuel"],
        {
            ("charged", "full"): {"full": 0.8, "empty": 0.2},
            ("charged", "empty"): {"empty": 0.8, "full": 0.2},
            ("flat", "full"): {"full": 0.2, "empty": 0.8},
            ("flat", "empty"): {"full": 0.1, "empty": 0.9},
        },
    ),
}


def test_a_flat_battery_explains_away_an_empty_gauge():
    network = DiscreteNetwork(FUEL)

    assert network.probability({"gauge": "empty"}) == pytest.approx(0.315)
    assert network.query("fuel", {"gauge": "empty"})["empty"] == pytest.approx(0.081 / 0.315)
    both = {"gauge": "empty", "battery": "flat"}
    assert network.query("fuel", given=both)["empty"] == pytest.approx(1 / 9)


def test_a_frame_is_matched_by_name_whatever_its_order():
    frame = pd.DataFrame(FUEL["gauge"][1]).T.rename_axis(["battery", "fuel"])
    tables = {**FUEL, "gauge": frame.swaplevel().iloc[::-1, ::-1], "fuel": pd.Series(FUEL["fuel"])}

    answer = DiscreteNetwork(tables).query(["fuel", "gauge"])

    assert answer.to_dict() == pytest.approx(
        DiscreteNetwork(FUEL).query(["fuel", "gauge"]).to_dict()
    )


def random_tables(rng, count):
    sizes, tables = rng.integers(1, 4, count), {}
    for child in range(count):
        parents = rng.permutation(child)[: rng.integers(0, 4)]
        values = rng.random((*sizes[parents], sizes[child]))
        values[..., 1:] *= rng.random(values[..., 1:].shape) > 0.2
        tables[f"v{child}"] = ([f"v{one}" for one in parents], values / values.sum(-1)[..., None])
    return sizes, tables


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 6))
def test_every_answer_equals_enumeration(seed, count):
    rng = np.random.default_rng(seed)
    sizes, tables = random_tables(rng, count)
    asked = rng.permutation(count)[: rng.integers(1, 4)]
    seen = {f"v{one}": int(rng.integers(sizes[one])) for one in range(count) if rng.random() < 0.4}
    joint = np.zeros(sizes)
    for states in itertools.product(*map(range, sizes)):
        state = dict(zip(tables, states, strict=True))
        if all(state[name] == value for name, value in seen.items()):
            joint[states] = math.prod(
                values[tuple(state[one] for one in [*parents, name])]
                for name, (parents, values) in tables.items()
            )
    network, names = DiscreteNetwork(tables), [f"v{one}" for one in asked]

    assert network.probability(seen) == pytest.approx(joint.sum(), rel=1e-12)
    if not joint.any():
        for ask in (lambda: network.query(names, seen), lambda: network.marginals(seen)):
            with pytest.raises(InputError, match="impossible"):
                ask()
        return
    joint /= joint.sum()
    expected = np.einsum(joint, range(count), asked.tolist()).ravel()
    np.testing.assert_allclose(network.query(names, seen), expected, rtol=1e-12)
    for name, marginal in network.marginals(seen).items():
        expected = np.einsum(joint, range(count), [int(name[1:])])
        np.testing.assert_allclose(marginal, expected, rtol=1e-12)


def test_a_hidden_chain_of_2000_equals_arbitrary_precision():
    move, emit = [[0.9, 0.1], [0.3, 0.7]], [[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]]
    seen = np.random.default_rng(0).integers(0, 3, 2000).tolist()
    tables = {f"z{t}": (f"z{t - 1}", move) for t in range(1, 2000)} | {"z0": [0.5, 0.5]}
    network = DiscreteNetwork(tables | {f"x{t}": (f"z{t}", emit) for t in range(2000)})
    evidence = {f"x{t}": value for t, value in enumerate(seen)}

    def total(middle):
        forward = [mpmath.mpf(0.5)] * 2
        for t, value in enumerate(seen):
            if t:
                forward = [forward[0] * move[0][k] + forward[1] * move[1][k] for k in (0, 1)]
            forward = [forward[k] * emit[k][value] * (t != 1000 or k in middle) for k in (0, 1)]
        return sum(forward)

    whole = total({0, 1})
    assert float(whole) == 0.0
    assert network.log_probability(evidence) == pytest.approx(float(mpmath.log(whole)), rel=1e-12)
    expected = pytest.approx(float(total({1}) / whole), rel=1e-10)
    assert network.query("z1000", evidence)[1] == expected
    assert network.marginals(evidence)["z1000"][1] == expected


def test_evidence_that_swings_beyond_the_range_of_a_float_cancels():
    signs = {f"s{k}": ("cause", [[0.99, 0.01], [0.01, 0.99]]) for k in range(2000)}
    network = DiscreteNetwork({"cause": [0.3, 0.7], **signs})

    answer = network.query("cause", {f"s{k}": int(k >= 1000) for k in range(2000)})

    np.testing.assert_allclose(answer, [0.3, 0.7], rtol=1e-9)


def test_a_grid_of_15_by_15_is_within_reach():
    # Each variable copies one of its parents at random, so all share the corner's distribution.
    either = (np.eye(2)[:, None] + np.eye(2)[None]) / 2
    tables = {"0,0": [0.2, 0.8]}
    for i, j in list(itertools.product(range(15), repeat=2))[1:]:
        parents = [f"{a},{b}" for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        tables[f"{i},{j}"] = (parents, either if len(parents) == 2 else np.eye(2))

    np.testing.assert_allclose(DiscreteNetwork(tables).query("14,14"), [0.2, 0.8])


def test_a_network_too_wide_is_refused():
    pairs = list(itertools.combinations(range(40), 2))
    table = np.random.default_rng(0).dirichlet([1, 1], (2, 2))
    roots = {f"r{k}": [0.5, 0.5] for k in range(40)}
    network = DiscreteNetwork(roots | {f"c{a}_{b}": ([f"r{a}", f"r{b}"], table) for a, b in pairs})

    assert network.query("c0_1")[0] == pytest.approx(table[..., 0].mean())
    with pytest.raises(InputError, match="too wide"):
        network.query("r0", {f"c{a}_{b}": 0 for a, b in pairs})
    with pytest.raises(InputError, match="too wide"):
        network.query(list(roots))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "must be a dict"),
        ({"a": [0.5, 0.4]}, "'a' sum to 0.9"),
        ({"a": [1.5, -0.5]}, "between 0 and 1"),
        ({"a": [np.nan, 1.0]}, "between 0 and 1"),
        ({"a": {"x": "half", "y": 0.5}}, "array of numbers"),
        ({"a": {"x": 1}, "b": ("a", {"x": {"u": 0.5, "v": 0.6}})}, "'b' where a='x' sum to 1.1"),
        ({"a": ("b", np.eye(2)), "b": ("a", np.eye(2))}, "cycle"),
        ({"a": ("a", np.eye(2))}, "cycle"),
        ({"rain": [1.0], "b": ("rian", [[1.0]])}, "Did you mean 'rain'"),
        ({"a": [0.5, 0.5], "b": ("a", np.eye(3))}, r"shape \(3, 3\)"),
        ({"a": [0.5, 0.5], "b": np.eye(2)}, r"as \(parents, table\)"),
        ({"a": [0.5, 0.5], "b": ("a", {0: [1, 0]})}, "no row where a=1"),
        ({"a": [1.0], "b": ("a", {0: [1], 7: [1]})}, "not a combination"),
        ({"a": [0.5, 0.5], "b": ("a", {0: {"u": 1}, 1: {"v": 1}})}, "every state"),
        ({"a": [0.5, 0.5], "b": pd.DataFrame(np.eye(2))}, "named after its parents"),
    ],
)
def test_bad_tables_are_refused(tables, message):
    with pytest.raises(InputError, match=message):
        DiscreteNetwork(tables)


@pytest.mark.parametrize(
    ("variables", "evidence", "message"),
    [
        ("fule", None, "Did you mean 'fuel'"),
        ("fuel", {"gauge": "half"}, "no state 'half'"),
        ("fuel", ["gauge"], "must be a dict"),
        (["fuel", "fuel"], None, "each once"),
    ],
)
def test_bad_questions_are_refused(variables, evidence, message):
    with pytest.raises(InputError, match=message):
        DiscreteNetwork(FUEL).query(variables, evidence)


def test_the_declaration_has_the_same_joint_distribution():
    network = DiscreteNetwork(FUEL)
    log_joint = network.to_pymc({"gauge": "empty"}).compile_logp(mode="FAST_COMPILE")

    values = [np.exp(log_joint({"battery": b, "fuel": f})) for b in (0, 1) for f in (0, 1)]

    expected = network.query(["battery", "fuel"], {"gauge": "empty"}) * 0.315
    np.testing.assert_allclose(values, expected)
