from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hornbeam.data.targets import make_targets
from hornbeam.errors import DataError


@pytest.mark.parametrize(
    "values",
    [
        [1, 0, 1],
        [[1], [0], [1]],
        [Decimal(1), 0.0, True],
        np.array([True, False, True]),
        np.array([1, 0, 1], ">f4"),
        pd.Series([1, 0, 1], [5, 3, 1], "Int8"),
        pd.Categorical([1, 0, 1], [1, 0]),
        pd.DataFrame({"y": [1, 0, 1]}),
        pl.Series([True, False, True]),
        pa.chunked_array([[1], [0, 1]]),
    ],
)
def test_any_column_serves(values):
    targets = make_targets(3, label=values, weight=values, base_margin=values)
    assert targets.label.tolist() == targets.base_margin.tolist() == [[1, 0, 1]]
    assert targets.weight.tolist() == [1, 0, 1]


def test_several_outputs_become_rows_and_are_copied():
    given = np.asfortranarray(np.arange(6.0).reshape(3, 2))
    targets = make_targets(3, label=given, base_margin=given.ravel())
    given[:] = 0
    for values in (targets.label, targets.base_margin):
        assert values.tolist() == [[0, 2, 4], [1, 3, 5]]
        assert values.flags.c_contiguous


def test_queries_and_their_weights():
    by_size = make_targets(3, group=[2, 1], weight=[5, 7])
    assert (by_size.query.tolist(), by_size.weight.tolist()) == ([0, 0, 1], [5, 5, 7])
    by_id = make_targets(3, qid=["z", "a", "z"], weight=[5, 7])
    assert (by_id.query.tolist(), by_id.weight.tolist()) == ([1, 0, 1], [5, 7, 5])
    assert make_targets(2, qid=[2**62, 2**62 + 1]).query.tolist() == [0, 1]


def test_an_empty_group_takes_its_weight_with_it():
    assert make_targets(3, group=[2, 0, 1], weight=[5, 6, 7]).weight.tolist() == [5, 5, 7]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"label": [1, np.nan, 2]}, "label .* row 1 is missing"),
        ({"label": [1, 2, None]}, "label .* row 2 is missing"),
        ({"label": np.ma.array([1, 2, 3], mask=[1, 0, 0])}, "label .* row 0 is missing"),
        ({"label": [[1, 1], [1, np.inf], [1, 1]]}, "label .* row 1 is inf"),
        ({"label": ["a", "b", "c"]}, "label: found 'a'"),
        ({"label": [1, 2]}, "label has 2 rows, but the data has 3"),
        ({"label": 1}, "label: expected one value per row"),
        ({"weight": [1, -1, 1]}, "weight .* row 1 is -1"),
        ({"weight": [1, np.inf, 1]}, "weight .* row 1 is inf"),
        ({"weight": [0, 0, 0]}, "every weight is zero"),
        ({"weight": np.ones((3, 2))}, "weight must have one value per row"),
        ({"base_margin": [1, 2]}, "base_margin has 2 rows"),
        ({"group": [1, 1]}, "group add up to 2"),
        ({"group": [4, -1]}, "group .* row 1"),
        ({"group": [3], "qid": [1, 1, 1]}, "not both"),
        ({"group": [3], "weight": [1, 2]}, "weight has 2 values for 1 queries"),
        ({"qid": [1, None, 1]}, "qid in row 1 is missing"),
        ({"lower_bound": [1, 3, 1], "upper_bound": [np.inf, 2, 1]}, "label_lower_bound .* row 1"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(DataError, match=message):
        make_targets(3, **given)
