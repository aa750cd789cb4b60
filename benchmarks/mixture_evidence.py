"""Whether the standard error of a mixture's sampled evidence is honest.

Run ``python -m benchmarks.mixture_evidence``. Each line is one method over random small problems,
with separate and with overlapping clusters and often with spare components, against the exact sum.
"""

import warnings

import numpy as np

import bayesaudit as ba
from bayesaudit.inference.mixture.gibbs import SHORT


def errors(method: str, problems: int, **options: object) -> np.ndarray:
    """Each problem's error and standard error."""
    found = []
    for seed in range(problems):
        rng = np.random.default_rng(seed)
        rows = rng.standard_normal((13, rng.integers(1, 4)))
        rows[:6, 0] += rng.choice([0, 2, 5, 10])
        covariance = rng.choice(["full", "diagonal", "spherical"])
        model = ba.GaussianMixture(rng.choice([2, 2, 3, 3, 4, 8, 13]), covariance=str(covariance))
        estimate = ba.fit(model, rows, method=method, seed=seed, **options).log_evidence()
        found.append((estimate.value - ba.fit(model, rows).log_evidence().value, estimate.se))
    return np.array(found).T


if __name__ == "__main__":
    warnings.simplefilter("ignore", ba.InferenceWarning)
    cases = ("gibbs", 60, {}), ("gibbs", 60, SHORT), ("nuts", 20, {}), ("smc", 10, {})
    for name, count, options in cases:
        error, se = errors(name, count, **options)
        print(
            f"{name}{', short' * bool(options)}: {count} problems, "
            f"largest error {np.abs(error).max():.3f} nats, "
            f"root mean square of error / se {np.sqrt(np.mean((error / se) ** 2)):.2f}, "
            f"largest {np.abs(error / se).max():.1f}"
        )
