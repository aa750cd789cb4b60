"""Draws of a built-in model's declaration are read as the variables of its summary."""

import numpy as np
import pytest

from bayesaudit.inference.external.draws import summarised
from bayesaudit.inference.external.reading import free_draws, posterior_of
from bayesaudit.inference.methods import methods_for
from bayesaudit.models.problem import Model
from tests.contract.catalogue import CASES, FIRST_CASES, WITH_POSTERIOR, problem
from tests.contract.test_declarations import declared, draws_of

BUILT_IN = [name for name in FIRST_CASES if isinstance(CASES[name]()[0], Model)]


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name in WITH_POSTERIOR])
def test_the_free_variables_give_what_pymc_works_out_from_them(name):
    own = methods_for(problem(name)).declaration()
    posterior = posterior_of({key: declared(name)[key][None] for key in own.names})

    found = summarised(problem(name), own, free_draws(own, posterior))

    for key, values in draws_of(name).items():
        np.testing.assert_allclose(found[key], values, rtol=1e-9, atol=1e-9)
