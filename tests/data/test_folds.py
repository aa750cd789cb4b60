import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms

from bayesaudit.data.folds import Splitting

SIZES = {"rows": st.integers(30, 200), "count": st.integers(2, 6), "seed": st.integers(0, 99)}


def splits(folds):
    return [(folds.train(split), folds.test(split)) for split in range(len(folds))]


@given(**SIZES)
def test_counted_folds_are_even_and_stratified(rows, count, seed):
    classes = np.random.default_rng(seed).choice(3, rows, p=[0.8, 0.15, 0.05])
    pairs = splits(Splitting(np.ones(rows, bool), seed, classes, True).folds("folds", count))
    assert sorted(np.concatenate([test for _, test in pairs])) == list(range(rows))
    assert all(sorted([*train, *test]) == list(range(rows)) for train, test in pairs)
    shares = np.array([np.bincount(classes[test], minlength=3) for _, test in pairs])
    assert np.ptp(shares, axis=0).max() <= 1
    assert np.ptp(shares.sum(axis=1)) <= 1


@given(**SIZES, inner=st.sampled_from([3, ms.GroupKFold(3)]))
def test_inner_folds_keep_groups_whole_and_never_touch_the_outer_test(rows, count, seed, inner):
    groups = np.random.default_rng(seed).permutation(rows) % 13
    splitting = Splitting(np.ones(rows, bool), seed, groups=groups)
    for outer_train, outer_test in splits(splitting.folds("outer", count)):
        assert not set(groups[outer_train]) & set(groups[outer_test])
        for train, test in splits(splitting.folds("inner", inner, outer_train)):
            assert sorted([*train, *test]) == list(outer_train)
            assert not set(groups[train]) & set(groups[test])


@given(**SIZES)
def test_a_splitters_folds_are_kept_as_they_are(rows, count, seed):
    for splitter in (
        ms.TimeSeriesSplit(count, gap=1),
        ms.ShuffleSplit(count, train_size=0.5, test_size=0.2, random_state=seed),
    ):
        folds = Splitting(np.ones(rows, bool), 0).folds("folds", splitter)
        assert folds.is_ordered == isinstance(splitter, ms.TimeSeriesSplit)
        for ours, theirs in zip(splits(folds), splitter.split(range(rows)), strict=True):
            assert [list(part) for part in ours] == [sorted(part) for part in theirs]


def test_the_seed_fixes_an_unseeded_splitter_and_leaves_it_unchanged():
    splitter = ms.KFold(3, shuffle=True)
    first, again, other = (
        list(Splitting(np.ones(30, bool), seed).folds("folds", splitter).test(0))
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert splitter.random_state is None
