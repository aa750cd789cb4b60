import numpy as np
import pytest

from bayesaudit.errors import InputError
from bayesaudit.models.priors.penalties import Lasso, Lq, Ridge
from bayesaudit.models.priors.precision import Hierarchical
from bayesaudit.models.priors.wishart import NormalInverseWishart


@pytest.mark.parametrize(
    ("prior", "arguments", "message"),
    [
        (Ridge, (-1,), "lam"),
        (Lasso, (np.nan,), "lam"),
        (Lasso, ("1",), "lam"),
        (Lq, (1, 0), "q must"),
        (Hierarchical, (1, 0), "rate"),
        (NormalInverseWishart, (0, 0, 3, 1), "kappa"),
        (NormalInverseWishart, ([0, 0], 1, 1, 1), "df must be above 1"),
        (NormalInverseWishart, ([0, 0], 1, 5, np.eye(3)), "size 2 and scale size 3"),
        (NormalInverseWishart, (0, 1, 5, [[1, 2], [2, 1]]), "not positive definite"),
        (NormalInverseWishart, (0, 1, 5, [[1, 0.5], [0, 1]]), "symmetric"),
        (NormalInverseWishart, (0, 1, 5, [1, -1]), "positive definite"),
        (NormalInverseWishart, ([0, np.inf], 1, 5, 1), "finite"),
    ],
)
def test_a_bad_argument_is_named(prior, arguments, message):
    with pytest.raises(InputError, match=message):
        prior(*arguments)


def test_a_prior_keeps_its_own_copy_and_is_sized_by_the_columns():
    scale = np.diag([1e-18, 1e18])
    prior = NormalInverseWishart(1, 1, 4, scale)
    scale[0, 0] = 5
    assert prior.sized(["a", "b"])[1].tolist() == [[1e-18, 0], [0, 1e18]]
    assert prior.sized(["a", "b"])[0].tolist() == [1, 1]
    with pytest.raises(InputError, match="has 3 columns: 'a', 'b', 'c'"):
        prior.sized(["a", "b", "c"])
