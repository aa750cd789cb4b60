import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def survey():
    """Unbalanced categories and correlated numbers, with responses of several kinds."""

    def make(n=150, seed=0):
        rng = np.random.default_rng(seed)
        g, h = rng.choice(list("abc"), n, p=[0.5, 0.3, 0.2]), rng.choice(["u", "v"], n)
        x = rng.uniform(0.5, 4, n) + (g == "b")
        z = rng.normal(size=n) + 0.3 * x
        eta = 0.5 * x - 0.7 * z + 0.8 * (g == "b") - 0.5 * (g == "c") * (h == "v") - 0.8
        classes = (np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        return pd.DataFrame(
            {"g": g, "h": h, "x": x, "z": z, "w": rng.uniform(0.5, 2, n)}
            | {"y": 10 + eta + rng.normal(size=n), "y2": rng.normal(size=n) - eta}
            | {
                "won": (eta + rng.logistic(size=n) > 0).astype(int),
                "kind": np.take([*"pqr"], classes),
            }
        )

    return make
