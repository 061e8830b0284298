import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hornbeam.data.classes import decode_classes, encode_classes, find_classes
from hornbeam.errors import DataError
from hornbeam.params.declared import MAX_CLASSES

PAIRS = [
    (0, 1),
    (False, True),
    (0.0, 1.0),
    (-1, 1),
    ("no", "yes"),
    (2**62, 2**62 + 1),
    (dt.date(2020, 1, 1), dt.date(2021, 1, 1)),
]


@pytest.mark.parametrize("hold", [list, np.array, pd.Series, pd.Categorical, pl.Series])
@pytest.mark.parametrize("pair", PAIRS)
def test_labels_come_back_as_given(pair, hold):
    labels = [pair[1], pair[0], pair[1]]
    classes, codes = find_classes(hold(labels))
    assert repr(classes) == repr(pair)
    assert codes.tolist() == [1, 0, 1]
    assert repr(decode_classes(codes, classes).tolist()) == repr(labels)
    assert encode_classes(hold(labels[:1]), classes).tolist() == [1]


def test_unused_declared_classes_are_left_out():
    assert find_classes(pd.Categorical(["b", "a"], ["c", "b", "a"]))[0] == ("a", "b")


def test_known_classes_match_across_number_types():
    assert encode_classes([2.0, 1.0], (1, 2)).tolist() == [1, 0]
    with pytest.raises(DataError, match="row 1 is 3, which is not one of the model's classes"):
        encode_classes([1, 3], (1, 2))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0.5], "continuous.* row 1"),
        ([0, np.inf], "row 1 is inf"),
        ([0, np.nan], "row 1 is missing"),
        (["a", None], "row 1 is missing"),
        (np.arange(300), "300 distinct values"),
        (np.arange(10**5) % (MAX_CLASSES + 1), "too many for classes"),
        (pl.Series(np.arange(10**5)).cast(pl.String), "65,536 distinct values in 65,536 rows"),
        (np.zeros((3, 2)), "one value per row"),
    ],
)
def test_refusals(labels, message):
    with pytest.raises(DataError, match=message):
        find_classes(labels)
