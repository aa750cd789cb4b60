"""A graph is not run on data that it can't mean, and Python operations behave as in Python."""

import time

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile.ops import wrap_py
from pytensor.graph.op import Op

import bayesaudit as ba
from bayesaudit.models.pymc.problem import PyMCProblem

GROUPS, Y = np.array([0, 1, 2, 0, 1, 2]), np.arange(6.0)


def by_group(groups, place="mean"):
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=3)
        picked = effect[pm.Data("group", groups)]
        if place == "prior":
            picked = pm.Normal("own", picked)
        elif place == "deterministic":
            picked = pm.Deterministic("picked", picked)[:1]
        pm.Normal("y", picked, observed=Y)
    return model


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("place", ["mean", "prior", "deterministic"])
def test_an_index_beyond_its_array_is_refused_by_name(place, accelerate):
    with pytest.raises(ba.InputError, match="'group'.* out of range: index 3"):
        ba.fit(by_group(GROUPS + 1, place), accelerate=accelerate)


def test_new_data_are_checked_too_even_for_draws_that_exist():
    model = by_group(GROUPS)
    PyMCProblem.of(model)
    draws = xr.Dataset({"effect": (("chain", "draw", "k"), np.zeros((1, 9, 3)))})

    pm.set_data({"group": GROUPS + 1}, model=model)

    with pytest.raises(ba.InputError, match="'group' into 'effect'"):
        ba.from_pymc(model, xr.DataTree.from_dict({"posterior": draws}))


def test_consecutive_indices_of_named_axes_are_checked():
    with pm.Model(coords={"group": range(6), "row": range(6)}) as model:
        picked = pmd.Normal("effect", dims="group")[pmd.as_xtensor(np.arange(1, 7), dims=("row",))]
        pmd.Normal("y", picked, observed=pmd.as_xtensor(Y, dims=("row",)))

    with pytest.raises(ba.InputError, match="'effect' is out of range"):
        PyMCProblem.of(model)


def test_an_index_inside_a_loop_is_checked():
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=3)
        means = pytensor.scan(
            lambda group, last, effect: last / 2 + effect[group],
            sequences=[pt.as_tensor(GROUPS + 1)],
            outputs_info=[pt.zeros(())],
            non_sequences=[effect],
            return_updates=False,
        )
        pm.Normal("y", means, observed=Y)

    with pytest.raises(ba.InputError, match="out of range"):
        PyMCProblem.of(model)


def test_the_code_of_a_missing_group_is_refused_and_a_lag_on_a_ring_is_not():
    with pytest.raises(ba.InputError, match="'group' holds -1"):
        ba.fit(by_group(np.array([0, 1, -1, 0, 1, 2])))
    with pm.Model() as ring:
        pm.Normal("y", pm.Normal("x", shape=6)[np.arange(6) - 1], observed=Y)

    assert ba.fit(ring).summary()["mean"].to_numpy() == pytest.approx(np.roll(Y, -1) / 2)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda p: pm.Poisson("y", p, observed=pm.Data("counts", Y + 0.5)), "'counts' hold 0.5"),
        (lambda p: pm.Binomial("y", pm.Data("n", Y + 9.5), p, observed=GROUPS), "'n' hold 9.5"),
        (
            lambda p: pm.Normal("y", p * pm.Data("pay", 70_000 + GROUPS) ** 2, observed=Y),
            "'pay' overflows",
        ),
    ],
)
def test_data_that_would_be_rounded_or_would_overflow_are_refused(declare, message):
    with pm.Model() as model:
        declare(pm.Beta("p", 2, 2))

    with pytest.raises(ba.InputError, match=message):
        ba.fit(model)


class Doubled(Op):
    """It keeps its input in itself, as an ODE solver does, and fails above a limit."""

    itypes = otypes = (pt.dscalar,)
    limit = np.inf

    def perform(self, node, inputs, outputs):
        self.held = inputs[0].copy()
        time.sleep(0)
        if self.held > self.limit:
            raise RuntimeError("the solver gave up")
        outputs[0][0] = np.asarray(2 * self.held)

    def pullback(self, inputs, outputs, cotangents):
        return [2 * cotangents[0]]


def through(op):
    with pm.Model() as model:
        pm.Normal("y", op(pm.Normal("x")), observed=1.0)
    return model


@pytest.mark.slow
def test_a_python_operation_gives_the_same_draws_on_any_cores_or_else_its_own_error():
    model = through(op := Doubled())
    options = {"method": "nuts", "seed": 0}

    alone, together = (ba.fit(model, cores=cores, **options) for cores in (1, 4))

    np.testing.assert_array_equal(alone.posterior.draws["x"], together.posterior.draws["x"])
    assert alone.summary().loc["x", "mean"] == pytest.approx(0.4, abs=0.07)
    for op.limit in (1.0, -1.0):
        with pytest.raises(RuntimeError, match="the solver gave up"):
            ba.fit(model, **options)


def test_an_operation_without_a_gradient_is_refused_by_name():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def black_box(x):
        return np.asarray(2 * x)

    with pytest.raises(ba.InputError, match="black_box.* has no gradient"):
        ba.fit(through(black_box))


@pytest.mark.parametrize("codes", [[0, -1, -2, 0, -1, -2], [0, 1, -1, 0, 1, -1]])
def test_codes_may_count_from_the_end_or_reach_an_appended_entry(codes):
    with pm.Model() as model:
        effect = pm.Normal("effect", shape=3 if -2 in codes else 2)
        padded = effect if -2 in codes else pt.concatenate([effect, [0.0]])
        pm.Normal("y", padded[np.array(codes)], observed=Y)
    expected = np.bincount(np.array(codes) % 3, Y)[: effect.type.shape[0]] / 3

    assert ba.fit(model).summary()["mean"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("codes", [[0, 1, 2, -1, -2, 0], [0, 0, 0, -2, -2, 0]])
def test_other_negative_codes_for_missing_groups_are_refused(codes):
    with pytest.raises(ba.InputError, match="'group' holds -2"):
        PyMCProblem.of(by_group(np.array(codes)))


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("mean", [pt.dot, lambda x, b: x[:, 0] * b[0]])
def test_predictors_left_at_other_rows_than_the_response_are_refused(rows, mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Data("x", np.ones((6, 2))), pm.Normal("b", shape=2)), observed=Y)
        pm.set_data({"x": np.ones((rows, 2))})

    with pytest.raises(ba.InputError, match=rf"don't match.*'x' is \({rows}, 2\)"):
        ba.fit(model)


@pytest.mark.parametrize(
    ("logp", "transform", "is_normalised"),
    [
        (lambda v: -v, "log", True),
        (lambda v: pt.log(2 * v), "logodds", True),
        (lambda v: -v, "logodds", False),
        (lambda v: pm.logp(pm.Normal.dist(), v), "log", False),
    ],
)
def test_a_hand_written_prior_is_measured_over_its_transform(logp, transform, is_normalised):
    with pm.Model() as model:
        transform = getattr(pm.distributions.transforms, transform)
        pm.CustomDist("rate", logp=logp, transform=transform, initval=0.5)
    problem = PyMCProblem.of(model)

    if is_normalised:
        problem.check_evidence()
        assert problem.log_normaliser == 0
    else:
        with pytest.raises(ba.InputError, match="'rate' is improper, lacks a constant"):
            problem.check_evidence()


def test_an_error_without_a_message_is_quoted_by_its_type():
    def random(mu, rng=None, size=None):
        raise ValueError

    with pm.Model() as model:
        pm.CustomDist(
            "y", pm.Normal("mu"), logp=lambda y, mu: -((y - mu) ** 2), random=random, observed=Y
        )
    problem = PyMCProblem.of(model)

    with pytest.raises(ba.InputError, match="can't be simulated from some draws"):
        problem.replicate({"mu": np.zeros(1)}, problem.rows, np.random.default_rng(0))
