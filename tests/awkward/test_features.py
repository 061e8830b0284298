"""Awkward features that must work."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.support.faces import (
    agreed_margins,
    fitted_margins,
    regression_data,
    train_estimator,
)
from tests.support.frames import FRAME_MAKERS, LAYOUTS, NUMBER_DTYPES, mixed_columns

# One unshrunk tree, whose leaves are the means of their rows.
MEMORISE = {"rounds": 1, "learning_rate": 1, "reg_lambda": 0, "cat_smooth": 0, "max_depth": 12}


@pytest.mark.parametrize("make", FRAME_MAKERS.values(), ids=FRAME_MAKERS)
def test_every_kind_of_frame_gives_the_same_model(make):
    columns, y = mixed_columns(200), regression_data(200)[1]
    expected = train_estimator(columns, y).predict(columns)
    assert_array_equal(fitted_margins(make(columns), y), expected)


@pytest.mark.parametrize("name", mixed_columns(1))
def test_every_type_of_column_is_learned_from(name):
    values = mixed_columns(200)[name]
    levels = list(dict.fromkeys(values))
    y = np.array([levels.index(value) for value in values], float)
    assert_allclose(fitted_margins(pl.DataFrame({name: values}), y, **MEMORISE), y, atol=1e-3)


def test_any_name_is_kept_exactly(tmp_path):
    names = ["a[0]", "x < 1", " padded ", "名前", 'say "no"', "f0", "a\\b", "tab\there"]
    levels = ["", " ", "NaN", "None", "é", "e\u0301", "<b>", "0"]
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(levels, 400) for name in names})
    y = frame[names[3]].map(levels.index).to_numpy(float)
    model = train_estimator(frame, y, **MEMORISE)
    model.save_model(tmp_path / "model.hornbeam")
    loaded = type(model)()
    loaded.load_model(tmp_path / "model.hornbeam")
    assert loaded.feature_names_in_.tolist() == loaded.get_booster().feature_names == names
    assert names[3] in loaded.get_booster().get_score()
    assert_allclose(agreed_margins(loaded, frame), y, atol=1e-3)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_columns_are_matched_by_name(make):
    X, y = regression_data()
    trained = dict(zip("abc", X.T.copy(), strict=True))
    shuffled = {"c": trained["c"], "note": ["text"] * len(y), "a": trained["a"], "b": trained["b"]}
    assert_array_equal(fitted_margins(make(trained), y, make(shuffled)), fitted_margins(X, y))


@pytest.mark.parametrize("levels", [list("abcde"), [3, 10**6, 2**40, 2**62, 2**62 + 1]])
def test_categories_are_matched_by_value(levels):
    *seen, unseen = levels
    values = pd.Categorical(pd.Series([*seen, None] * 20, dtype=object), levels)
    y = np.tile([1.0, 2, 3, 4, 9], 20)
    new = pd.Categorical(pd.Series([seen[3], unseen, None, seen[0]], dtype=object), levels[::-1])
    margins = fitted_margins(pd.DataFrame({"c": values}), y, pd.DataFrame({"c": new}), **MEMORISE)
    assert_allclose(margins, [4, 9, 9, 1], atol=1e-3)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_lone_none_is_missing_whatever_type_its_column_gets(make):
    columns = mixed_columns(200)
    for values in columns.values():
        values[0] = None
    model = train_estimator(columns, regression_data(200)[1])
    lone = make({name: [None] for name in columns})
    assert_allclose(agreed_margins(model, lone), model.predict(columns)[:1], rtol=1e-12)


@pytest.mark.parametrize("dtype", [int, np.float32, object])
def test_an_array_holds_the_values_of_integer_categories(dtype):
    frame = pd.DataFrame({"c": pd.Categorical([10, 20, 30] * 20)})
    new = np.array([[30], [10], [20]], dtype)
    margins = fitted_margins(frame, [5.0, 1, 3] * 20, new, **MEMORISE)
    assert_allclose(margins, [3, 5, 1], atol=1e-3)


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_any_array_of_numbers_gives_the_values_that_numpy_shows(dtype):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 4, (70, 3)).astype(dtype), rng.normal(size=70)
    expected = fitted_margins(X.astype(float), y)
    for name, arrange in LAYOUTS.items():
        assert_array_equal(fitted_margins(arrange(X), y), expected, name)
    hidden = rng.random(X.shape) < 0.3
    expected = fitted_margins(np.where(hidden, np.nan, X.astype(float)), y)
    assert_array_equal(fitted_margins(np.ma.array(X, mask=hidden), y), expected)


METHODS = ["hist", "approx", "exact"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_infinities_are_ordinary_values(dtype, method):
    largest = np.finfo(dtype).max
    X = np.array([-np.inf, np.inf, np.nan, -largest, 0, largest] * 10, dtype)[:, None]
    y = np.tile([1.0, 5, 9, 2, 3, 4], 10)
    assert_allclose(fitted_margins(X, y, tree_method=method, **MEMORISE), y, atol=1e-3)


def test_constant_and_empty_columns_are_unused():
    X, y = regression_data()
    frame = pd.DataFrame(X).add_prefix("x")
    padded = frame.assign(constant=7, gaps=np.nan, nothing=None, word="same")
    changed = frame.assign(constant=-1, gaps=3.0, nothing="new", word="other")
    assert_array_equal(fitted_margins(padded, y, changed), fitted_margins(frame, y))
    assert_allclose(fitted_margins(padded.iloc[:, 3:], y), y.mean(), atol=1e-6)


@pytest.mark.parametrize("X", [[[1.0, 2.0]], {"a": ["x"], "b": [None]}, sparse.csr_array((1, 2))])
def test_one_training_row_gives_a_constant_model(X):
    assert_allclose(fitted_margins(X, [4.5]), [4.5])


@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame, pl.DataFrame, sparse.csr_array])
def test_zero_rows_give_an_empty_result(hold):
    X, y = regression_data()
    assert fitted_margins(hold(X), y, hold(X)[:0]).shape == (0,)
    model = train_estimator(hold(X), np.digitize(y, [-1, 1]), objective="multi:softprob")
    assert model.predict_proba(hold(X)[:0]).shape == (0, 3)
    assert model.predict(hold(X)[:0]).shape == (0,)


STEPS = np.arange(8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "values",
    [
        10**12 + STEPS,
        1e12 + STEPS,
        2**63 - 9 + STEPS,
        1_700_000_000 + 7 * STEPS,
        20240101 + STEPS,
        1e-49 * (1 + STEPS),
        5e-324 * STEPS,
        1 + np.finfo(float).eps * STEPS,
        np.datetime64("2024-01-01", "ns") + STEPS,
    ],
    ids=lambda values: str(values[1]),
)
def test_close_values_are_told_apart(values, method):
    X, y = np.tile(values, 10)[:, None], np.tile([3.0, 0, 5, 1, 7, 2, 6, 4], 10)
    assert_allclose(fitted_margins(X, y, tree_method=method, **MEMORISE), y, atol=1e-3)


def untidy(dense, rng):
    """The same matrix with each entry stored as two halves, zeros stored too, in any order."""
    rows, features = np.nonzero((dense != 0) | (rng.random(dense.shape) < 0.2))
    order = rng.permutation(2 * len(rows)) % len(rows)
    order = order[np.argsort(rows[order], kind="stable")]
    starts = np.searchsorted(rows[order], np.arange(len(dense) + 1))
    return sparse.csr_matrix(
        (dense[rows, features][order] / 2, features[order], starts), dense.shape
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("missing", [np.nan, 0])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_sparse_matrix_is_as_its_dense_copy(form, missing, method):
    X, y = regression_data(width=6)
    rng = np.random.default_rng(0)
    X = np.where(rng.random(X.shape) < 0.6, 0, np.where(rng.random(X.shape) < 0.1, np.nan, X))
    matrix, options = untidy(X, rng).asformat(form), {"missing": missing, "tree_method": method}
    expected = fitted_margins(X, y, **options)
    assert_array_equal(fitted_margins(matrix, y, **options), expected)
    assert_array_equal(fitted_margins(X, y, matrix, **options), expected)
