"""Evaluate any regression's PyMC declaration at draws of its parameters."""

import numpy as np

from bayesaudit.inference.methods import methods_for


def declared_log_density(model, draws):
    """The declared log joint, with no Jacobian, at each draw."""
    import pytensor

    function = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    name = "mean" if "mean" in draws else "coefficients"
    # Whatever the free variables behind the coefficients are, these are linear in them.
    behind = [each for each in model.free_RVs if model.rvs_to_transforms[each] is None]
    shapes = model.eval_rv_shapes()
    sizes = [int(np.prod(shapes[each.name])) for each in behind]
    written = pytensor.function(behind, model[name], mode="FAST_COMPILE")

    def split(flat):
        parts = np.split(flat, np.cumsum(sizes)[:-1])
        return [part.reshape(shapes[each.name]) for each, part in zip(behind, parts, strict=True)]

    matrix = np.column_stack([np.ravel(written(*split(axis))) for axis in np.eye(sum(sizes))])
    values = []
    for at in range(len(draws[name])):
        free = split(np.linalg.lstsq(matrix, np.ravel(draws[name][at]))[0])
        point = {each.name: value for each, value in zip(behind, free, strict=True)}
        for each in set(model.free_RVs) - set(behind):
            output, _, own = each.name.rpartition("::")
            value = draws["noise_sd"][at] ** 2 if own == "noise_variance" else draws[own][at]
            if output:
                value = value[model.coords["output"].index(output)]
            point[model.rvs_to_values[each].name] = _unconstrained(value)
        values.append(function(point))
    return np.array(values)


def _unconstrained(value):
    if np.ndim(value) < 2:
        return np.log(value)
    root = np.linalg.cholesky(value)
    np.fill_diagonal(root, np.log(np.diagonal(root)))
    return root[np.tril_indices(len(root))]


def check_target(problem):
    """The kernel, its gradient, the prior and the row scores all agree with the declaration."""
    target = methods_for(problem).target()
    points = np.random.default_rng(0).normal(size=(3, len(target.start)))
    draws = target.constrain(points)
    declared = declared_log_density(problem.to_pymc(), draws)

    compressed = target.log_density(points) - target.log_jacobian(points)[0]
    np.testing.assert_allclose(compressed, declared, rtol=0, atol=1e-8)
    scores = problem.log_likelihood(draws, problem.rows).sum(axis=1)
    np.testing.assert_allclose(problem.total_log_likelihood(draws), scores, rtol=0, atol=1e-8)
    np.testing.assert_allclose(problem.log_prior(draws) + scores, declared, rtol=0, atol=1e-8)

    steps = 1e-6 * np.eye(len(target.start))
    for density in (
        target.evaluate,
        target.log_jacobian,
        methods_for(problem).sampling_target().evaluate,
    ):
        differences = (density(points[0] + steps)[0] - density(points[0] - steps)[0]) / 2e-6
        np.testing.assert_allclose(density(points)[1][0], differences, rtol=1e-5, atol=1e-6)

    # Mean-field ADVI's axes each move one coefficient at most.
    name = problem.layout.variables[0].name
    moved = target.constrain(points[0] + 1e-3 * target.own_axes().T)[name] - draws[name][0]
    assert ((np.abs(moved.reshape(len(moved), -1)) > 1e-9).sum(axis=1) <= 1).all()
