import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from hornbeam.data.ingest import infer
from hornbeam.data.rows import RowReader
from hornbeam.errors import DataError
from tests.support.frames import mixed_columns


def test_every_way_to_give_a_row():
    columns = mixed_columns(15)
    schema, table = infer(columns)
    reader = RowReader(schema)
    for row, expected in enumerate(table.to_numpy()):
        record = {name: values[row] for name, values in columns.items()}
        cells, shuffled = list(record.values()), {"extra": [], **dict(reversed(record.items()))}
        forms = [record, shuffled, [record], cells, tuple(cells), [cells], pd.Series(shuffled)]
        for given in [*forms, pd.Series(cells), np.array(cells), np.array([cells])]:
            assert_array_equal(reader.read(given), expected)


def test_the_marker_and_unseen_categories_are_missing():
    schema, _ = infer({"a": [1.0], "b": [2.0], "c": ["x"]}, missing=-999)
    for given in ([-999, pd.NA, "y"], [np.float32(-999), None, np.nan], ["-999", "", -999]):
        assert np.isnan(RowReader(schema).read(given)).all()


def test_series_of_any_library_are_rows():
    reader = RowReader(infer(np.ones((1, 2)))[0])
    for given in (pl.Series([1, None]), pa.array([1, None]), pd.Series([1, None])):
        assert_array_equal(reader.read(given), [1, np.nan])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.ones(3), "3 features"),
        ([1], "1 features"),
        ([], "0 features"),
        ({"a": 1}, "lacks columns .*'b'"),
        (np.ones((2, 1)), "one row, got 2"),
        ([[1, 2], [3, 4]], "one row, got 2"),
        (pd.DataFrame({"a": [], "b": []}), "one row, got 0"),
        ([1, "x"], "column 'b'"),
        ([1, 10**400], "column 'b'"),
        ({"a": 1, "b": [1, 2]}, "column 'b'"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(DataError, match=message):
        RowReader(infer({"a": [1], "b": [2]})[0]).read(given)
