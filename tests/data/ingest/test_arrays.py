import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from hornbeam.data.ingest import conform, infer, recode
from hornbeam.data.rows import RowReader
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable
from hornbeam.errors import DataError
from tests.support.frames import LAYOUTS, NUMBER_DTYPES

nan = np.nan


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_every_type_and_layout_gives_the_values_that_numpy_shows(dtype):
    matrix = np.random.default_rng(0).integers(0, 5, (80, 3)).astype(dtype)
    expected = np.where(matrix == 3, nan, matrix.astype(float))
    for name, arrange in LAYOUTS.items():
        given = arrange(matrix)
        schema, table = infer(given, missing=3)
        assert schema == Schema(3, missing=3.0), name
        assert_array_equal(table.to_numpy(), expected, name)
        assert_array_equal(conform(given, schema).to_numpy(), expected, name)
        assert_array_equal(RowReader(schema).read(given[4]), expected[4], name)
        schema, table = infer(given, missing=3, feature_types=["q", "c", "q"])
        assert_array_equal(table.to_numpy(), np.where(expected == 4, [4, 3, 4], expected), name)


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_a_hidden_entry_is_missing(dtype):
    masked = np.ma.array(np.ones((2, 2), dtype), mask=[[0, 1], [0, 0]])
    schema, table = infer(masked)
    assert_array_equal(table.to_numpy(), [[1, nan], [1, 1]])
    assert_array_equal(RowReader(schema).read(masked[0]), [1, nan])
    assert masked.data.all()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_marker_is_rounded_as_the_data_was(dtype):
    matrix = np.array([[-999.9, np.inf, 0]], dtype)
    for given in (matrix, pd.DataFrame(matrix), np.ma.array(matrix, mask=[0, 0, 1])):
        assert np.isnan(infer(given, missing=-999.9)[1].to_numpy()[0, 0])
    for missing in (1e300, 1e-300):
        assert_array_equal(infer(matrix, missing=missing)[1].to_numpy(), matrix)


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(5) + 2**62,
        np.iinfo("i8").min + np.arange(5),
        np.arange(5, dtype="u8") + np.uint64(2**64 - 5),
        np.array([-(2**63), *range(2**62, 2**62 + 4)]),
        np.array([-(2**63), 0, 1, 2, 2**63 - 1]),
    ],
)
def test_large_integers_are_told_apart(ids):
    schema, table = infer(ids[:, None])
    values = table.to_numpy()
    assert (np.diff(values[:, 0]) > 0).all()
    for given in (ids[:, None].tolist(), sparse.csr_array(ids[:, None])):
        assert infer(given)[0] == schema
        assert_array_equal(conform(given, schema).to_numpy(), values)
    assert_array_equal(RowReader(schema).read(ids[2:3]), values[2])
    its, part = infer(ids[1:3, None])
    assert_array_equal(recode(part, its, schema).to_numpy(), values[1:3])


def test_numbers_beside_text_stay_numbers():
    rows = [[1.5, "b", 2], [10, "a", 3]]
    records = np.array([tuple(row) for row in rows], "f8,U1,i2")
    for given in (rows, np.array(rows), np.array(rows, object), records):
        schema, table = infer(given)
        assert table.to_numpy().tolist() == [[1.5, 1, 2], [10, 0, 3]]
        assert RowReader(schema).read(given[0]).tolist() == [1.5, 1, 2]


def test_codes_in_a_text_matrix_keep_their_spelling():
    schema, _ = infer({"code": ["007", "A1"], "size": [1, 2]})
    assert conform(np.array([["007", "2"]]), schema).to_numpy().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(3), {}, "Reshape your data"),
        (np.ones((2, 2, 2)), {}, "two dimensions"),
        (np.ones((3, 0)), {}, "0 feature"),
        (np.ones((2, 2), complex), {}, "Complex data"),
        ([[1, 2], [3]], {}, "one length"),
        ("file.csv", {}, "not str"),
        (None, {}, "not NoneType"),
        ([[object()]], {}, "column 'f0'"),
        ([[10**400]], {}, "column 'f0'"),
        ([[1]], {"feature_names": ["a", "b"]}, "feature_names"),
        ([[1]], {"feature_types": ["cat"]}, "feature_types"),
        ([[1]], {"missing": "NA"}, "missing"),
        (sparse.coo_array(([1], ([0], [4 * 10**9]))), {}, "the limit is"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(DataError, match=message):
        infer(data, **options)


def untidy():
    """Stored zeros, duplicates and unsorted indices."""
    parts = ([2.0, 0, 1, 3, 7, nan, 5], [2, 1, 0, 2, 1, 0, 2], [0, 4, 4, 7])
    return sparse.csr_matrix(parts, shape=(3, 4))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("missing", [nan, 0, 5])
@pytest.mark.parametrize("types", [None, ["q", "c", "c", "q"]])
def test_sparse_reads_as_its_dense_copy(form, missing, types):
    matrix, options = untidy().asformat(form), {"missing": missing, "feature_types": types}
    for weight in (None, [1, 1, 0]):
        wanted, dense = infer(untidy().toarray(), weight=weight, **options)
        schema, table = infer(matrix, weight=weight, **options)
        assert isinstance(table, SparseTable)
        assert schema == wanted
        assert_array_equal(table.to_numpy(), dense.to_numpy())
        assert_array_equal(conform(matrix, schema).to_numpy(), dense.to_numpy())
        its, bare = infer(matrix)
        assert_array_equal(recode(bare, its, schema).to_numpy(), dense.to_numpy())


def test_the_users_sparse_matrix_is_left_as_it_was():
    matrix = untidy()
    infer(matrix, missing=7, feature_types="c")
    assert_array_equal(matrix.indices, untidy().indices)
    assert_array_equal(matrix.data, untidy().data)


def test_imported_models_take_absent_entries_as_missing():
    schema = Schema(4, absent_is_missing=True)
    expected = [[1, 0, 5, nan], [nan] * 4, [nan, 7, 5, nan]]
    assert_array_equal(conform(untidy(), schema).to_numpy(), expected)
    its, table = infer(untidy())
    assert_array_equal(recode(table, its, schema).to_numpy(), expected)
    assert_array_equal(RowReader(schema).read(untidy()[0]), expected[0])


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_sparse_indices_out_of_range_are_refused(form, index):
    matrix = sparse.eye_array(3, format=form)
    (matrix.col if form == "coo" else matrix.indices)[1] = index
    with pytest.raises(DataError, match="damaged"):
        infer(matrix)


def test_a_wide_matrix_stays_sparse():
    table = infer(sparse.eye_array(10**6, format="csc"))[1]
    assert (table.rows, table.width, len(table.value)) == (10**6,) * 3


def test_a_frame_of_sparse_columns_stays_sparse_and_is_matched_by_name():
    frame = pd.DataFrame({"a": [0, 1.0], "b": [2.0, 0]}).astype(pd.SparseDtype(float, 0))
    schema, table = infer(frame)
    assert isinstance(table, SparseTable)
    its, swapped = infer(frame[["b", "a"]])
    for read in (table, conform(frame[["b", "a"]], schema), recode(swapped, its, schema)):
        assert read.to_numpy().tolist() == [[0, 2], [1, 0]]
    gaps = pd.DataFrame({"a": pd.arrays.SparseArray([nan, 1])})
    assert_array_equal(infer(gaps)[1].to_numpy(), [[nan], [1]])


def test_digits_around_an_underscore_are_not_a_number():
    for kind in "SU":
        schema, _ = infer(np.array([["1_2"], ["12"]], kind))
        assert len(schema.columns[0].categories) == 2
    with pytest.raises(DataError, match="'12_3' where numbers"):
        conform(np.array([["12_3"]], object), Schema(1))
