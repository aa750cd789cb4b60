"""Every fast path equals the model's PyMC declaration, which PyMC itself evaluates here."""

import functools

import numpy as np
import pymc as pm
import pytest

from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.target import Target
from tests.contract.catalogue import WITH_POSTERIOR, problem

pytestmark = pytest.mark.parametrize("name", WITH_POSTERIOR)


@functools.cache
def declaration(name):
    """The model, and a function from its unconstrained values to all that the tests compare."""
    model, count = problem(name).to_pymc(), problem(name).n_rows
    outputs = {each.name: model[each.name] for each in problem(name).layout.variables}
    outputs |= {rv.name: rv for rv in model.free_RVs}
    names, terms = (
        [*outputs, "log prior", "log likelihood"],
        model.logp(model.observed_RVs, sum=False),
    )
    graphs = [
        *model.replace_rvs_by_values(list(outputs.values())),
        model.logp(model.free_RVs + model.potentials, jacobian=False),
        sum(term.reshape((count, -1)).sum(axis=1) for term in terms),
    ]
    evaluate = model.compile_fn(
        graphs, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    return model, lambda point: dict(zip(names, evaluate(point), strict=True))


@functools.cache
def declared(name):
    """Those values at three random points."""
    (model, evaluate), rng = declaration(name), np.random.default_rng(0)
    start = model.initial_point(0)
    found = [
        evaluate({key: value + rng.normal(0, 0.3, value.shape) for key, value in start.items()})
        for _ in range(3)
    ]
    return {key: np.array([each[key] for each in found]) for key in found[0]}


def log_volume(name):
    """Coefficients may be declared as a linear map of others. This is its log determinant."""
    model, evaluate = declaration(name)
    if "coefficients" not in {each.name for each in model.deterministics}:
        return 0.0
    start = model.initial_point(0)
    moved = [
        evaluate(start | {rv.name: start[rv.name] + step.reshape(start[rv.name].shape)})
        for rv in model.free_RVs
        if model.rvs_to_transforms[rv] is None
        for step in np.eye(start[rv.name].size)
    ]
    steps = np.array([each["coefficients"].ravel() for each in moved])
    steps -= evaluate(start)["coefficients"].ravel()
    return np.linalg.slogdet(steps[steps.any(axis=1)][:, steps.any(axis=0)])[1]


def draws_of(name):
    return {each.name: declared(name)[each.name] for each in problem(name).layout.variables}


def test_the_prior_and_the_likelihood_are_the_declared_ones(name):
    own, draws = problem(name), draws_of(name)
    rows, prior = declared(name)["log likelihood"], declared(name)["log prior"] - log_volume(name)

    np.testing.assert_allclose(own.total_log_likelihood(draws), rows.sum(axis=1), rtol=1e-9)
    # A generative classifier scores the class alone, and declares its predictors too.
    if own.evidence_outcome == own.outcome:
        np.testing.assert_allclose(own.log_likelihood(draws, own.rows), rows, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(own.log_prior(draws), prior, rtol=1e-9, atol=1e-8)


def test_the_kernel_is_that_prior_times_that_likelihood(name):
    own, methods = problem(name), methods_for(problem(name))
    target = methods.target()
    points = target.start + np.random.default_rng(0).normal(0, 0.3, (3, len(target.start)))
    draws = target.constrain(points)

    expected = (
        own.log_prior(draws) + own.total_log_likelihood(draws) + target.log_jacobian(points)[0]
    )

    for values in (Target.evaluate(target, points)[0], target.log_density(points)):
        np.testing.assert_allclose(values, expected, rtol=1e-9, atol=1e-8)


def test_each_gradient_is_that_of_its_density(name):
    methods = methods_for(problem(name))
    for target in (methods.target(), methods.sampling_target()):
        point = target.start + np.random.default_rng(0).normal(0, 0.3, len(target.start))
        steps = 1e-6 * np.eye(len(point))

        differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-6

        for _, gradients in (Target.evaluate(target, point[None]), target.evaluate(point[None])):
            np.testing.assert_allclose(gradients[0], differences, rtol=1e-5, atol=1e-5)


def test_simulated_rows_have_the_declared_moments(name):
    own, rng, count = problem(name), np.random.default_rng(0), 400
    if own.evidence_outcome != own.outcome:
        pytest.skip("It simulates classes given the predictors, which it does not declare.")
    draws = {key: values[:1].repeat(count, axis=0) for key, values in draws_of(name).items()}
    model = declaration(name)[0]
    fixed = pm.do(model, {rv: declared(name)[rv.name][0] for rv in model.free_RVs})
    observed = [fixed[rv.name] for rv in model.observed_RVs]
    theirs = pm.draw(observed, count, random_seed=0, mode="FAST_COMPILE")
    theirs = np.stack(theirs, axis=-1).reshape(count, len(own.rows), -1)

    ours = own.replicate(draws, own.rows, rng)

    # Each row's mean, by itself, and the spread of all. Five errors allow for hundreds of rows.
    errors = np.hypot(ours.std(axis=0), theirs.std(axis=0)) / np.sqrt(count)
    assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 5 * errors).all()
    spreads = [each.var(axis=0).mean(axis=0) for each in (ours, theirs)]
    np.testing.assert_allclose(*spreads, rtol=10 / np.sqrt(count * len(own.rows)))
