"""Expectation propagation beside our own sampler."""

import time
from collections.abc import Iterator

import bayesaudit as ba
from benchmarks.classifiers import two_classes
from benchmarks.harness import Row, Timing, timed


def logistic_ep() -> Iterator[Row]:
    """Whole calls, so EP's time includes the importance weights that its verdict rests on."""
    data, model = two_classes(100_000, 20), ba.LogisticRegression()
    ba.fit(model, two_classes(500, 3), method="nuts", seed=0)
    started = time.perf_counter()
    truth = ba.fit(model, data, method="nuts", seed=1).summary()
    theirs = Timing(time.perf_counter() - started)
    ours = timed(lambda: ba.fit(model, data, method="ep", seed=1))
    assert ours.result.verdict == "trust"
    gap = ((ours.result.summary()["mean"] - truth["mean"]) / truth["sd"]).abs().max()
    note = f"judged trust; the means differ by at most {gap:.2f} sd"
    yield Row("logistic EP, 10⁵ × 20", "our NUTS", theirs, ours, target=10, note=note)


JOBS = (logistic_ep,)
