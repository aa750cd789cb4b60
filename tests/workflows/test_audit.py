import numpy as np
import pytest

import bayesaudit as ba
from benchmarks.harness import correlated_regression

MODEL, DATA = ba.LinearRegression(), correlated_regression(200, 3)


def test_the_table_is_the_distance_between_the_summaries():
    audit = ba.audit(MODEL, DATA, seed=0)
    exact = audit.reference.summary()

    assert audit.reference.method == "exact"
    assert list(audit.table.index) == ["nuts", "advi", "fullrank_advi", "laplace", "map"]
    for method in audit.table.index[:-1]:
        fit, row = audit.fits[method], audit.table.loc[method]
        errors = (fit.summary()["mean"] - exact["mean"]).abs() / exact["sd"]
        ratios = fit.summary()["sd"] / exact["sd"]
        gap = fit.log_evidence().value - audit.reference.log_evidence().value
        expected = [errors.max(), ratios[np.log(ratios).abs().idxmax()], gap]
        assert row[["mean_error", "sd_ratio", "evidence_error"]].tolist() == pytest.approx(expected)
        assert row["verdict"] == fit.verdict
    assert audit.table.loc["map", ["sd_ratio", "log_evidence"]].isna().all()
    assert "Reject mean-field ADVI" in repr(audit)


def test_a_methods_result_does_not_depend_on_the_others():
    alone, among = (ba.audit(MODEL, DATA, methods=m, seed=3) for m in (["nuts"], ["advi", "nuts"]))

    assert alone.fits["nuts"].summary().equals(among.fits["nuts"].summary())


def test_an_improper_prior_is_audited_without_evidence():
    table = ba.audit(ba.LinearRegression(prior=ba.priors.Flat()), DATA, seed=0).table

    assert table["log_evidence"].isna().all()
    assert table.loc["nuts", "verdict"] == "trust"


@pytest.mark.parametrize(("methods", "message"), [(["em"], "that work are 'exact'"), ([], "empty")])
def test_bad_methods_are_refused(methods, message):
    with pytest.raises(ba.InputError, match=message):
        ba.audit(MODEL, DATA, methods=methods)
