import numpy as np
import pytest

from hornbeam.data.targets import make_targets
from hornbeam.tuning.splits import validation_folds


@pytest.mark.parametrize(("rows", "count"), [(200, 5), (2000, 3), (10_000, 1)])
def test_small_data_gets_more_folds_each_with_its_share_of_every_class(rows, count):
    label = np.arange(rows) % 10 == 0
    folds = validation_folds(make_targets(rows, label=label), True, 0)
    assert len(folds) == count
    assert len(np.unique([held for _, held in folds])) == count * rows // 5
    for kept, held in folds:
        assert sorted([*kept, *held]) == list(range(rows))
        assert label[held].sum() == rows // 50


def test_groups_stay_whole_and_rows_without_weight_stay_out():
    groups, weight = np.arange(300) % 17, np.arange(300) % 3
    folds = validation_folds(make_targets(300, weight=weight), False, 0, groups=groups)
    assert len(folds) == 5
    for kept, held in folds:
        assert not set(groups[kept]) & set(groups[held])
        assert weight[kept].all() and weight[held].all()


def test_the_latest_times_are_held_out_whole():
    times = np.random.default_rng(0).permutation(300) // 30
    ((kept, held),) = validation_folds(make_targets(300), False, 0, times=times)
    assert set(times[held]) == {8, 9} and times[kept].max() == 7
    assert validation_folds(make_targets(300), False, 0, times=times * 0) == []
