import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hornbeam as hb
from hornbeam import dask as hd
from tests.support.clusters import placed
from tests.support.fitting import mixed_data
from tests.support.pieces import assert_same_model

ROWS, BOUNDS = 1500, [0, 30, 710, 1500]
X, Y = mixed_data(ROWS, levels=50)


@pytest.mark.parametrize("names", [["no", "yes"], [10, 20, 30]])
def test_classifier(client, names):
    order = np.argsort(Y)
    data, y = X[order], np.array(names)[np.digitize(Y[order], [0, 1][: len(names) - 1])]
    options = {"n_estimators": 30, "early_stopping_rounds": 1, "class_weight": {names[0]: 2}}
    expected = hb.XGBClassifier(**options).fit(data, y, eval_set=[(-data, y)], verbose=False)
    lazy, labels = placed(client, data, BOUNDS, 3), da.from_array(y, 400)
    model = hd.DaskXGBClassifier(**options)
    model.client = client
    model.fit(lazy, labels, eval_set=[(-lazy, labels)], verbose=False)
    assert_same_model(model, expected)
    assert (model.evals_result(), model.classes_.tolist()) == (expected.evals_result(), names)
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(model.predict(lazy), expected.predict(data))
    np.testing.assert_array_equal(model.predict_proba(lazy), expected.predict_proba(data))
    assert model.score(lazy, labels) == expected.score(data, y)


def test_regressor_with_weights_and_its_own_objective(client):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=Y, w=np.arange(ROWS) % 3)
    lazy, features = dd.from_pandas(frame, npartitions=4), list("abcdef")
    options = {"n_estimators": 3, "objective": lambda y, margin: (margin - y, np.ones(len(y)))}
    expected = hb.XGBRegressor(**options).fit(frame[features], Y, frame["w"])
    model = clone(hd.DaskXGBRegressor(**options)).fit(lazy[features], lazy["y"], lazy["w"])
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.apply(lazy).compute(), expected.apply(frame))
    assert model.score(lazy, lazy["y"]) == expected.score(frame, Y)
    with pytest.raises(hb.ParameterError, match="give eval_set"):
        hd.DaskXGBRegressor(early_stopping_rounds=2).fit(lazy[features], lazy["y"])
    with pytest.raises(hb.DataError, match="continuous"):
        hd.DaskXGBClassifier().fit(lazy[features], lazy["y"])


@pytest.mark.parametrize(
    "qid", [np.arange(ROWS) // 25, np.arange(ROWS) % 60], ids=["runs", "mixed"]
)
def test_ranker_with_queries_across_partitions(client, qid):
    y = np.digitize(Y, [0, 1])
    expected = hb.XGBRanker(n_estimators=3).fit(X, y, qid=qid, eval_set=[(X, y)], eval_qid=[qid])
    lazy, labels, ids = (placed(client, values, BOUNDS, 3) for values in (X, y, qid))
    model = hd.DaskXGBRanker(n_estimators=3)
    model.fit(lazy, labels, qid=ids, eval_set=[(lazy, labels)], eval_qid=[ids])
    assert_same_model(model, expected)
    assert model.evals_result() == expected.evals_result()
    matrix = hd.DaskDMatrix(client, lazy, labels, qid=ids)
    np.testing.assert_array_equal(hd.predict(client, model, matrix).compute(), expected.predict(X))


def test_ranker_with_a_column_of_queries(client):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(qid=np.arange(ROWS) // 35)
    y, lazy = pd.Series(np.digitize(Y, [0, 1])), dd.from_pandas(frame, npartitions=4)
    expected = hb.XGBRanker(n_estimators=2).fit(frame, y)
    model = hd.DaskXGBRanker(n_estimators=2).fit(lazy, dd.from_pandas(y, npartitions=4))
    np.testing.assert_array_equal(model.predict(lazy).compute(), expected.predict(frame))


def test_columns_of_parquet_files_which_dask_partitions_differently(client, tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=Y, s=np.where(Y > 0, "p", "q"))
    dd.from_pandas(frame, npartitions=12).to_parquet(tmp_path)
    lazy, features = dd.read_parquet(tmp_path), ["a", "b", "s"]
    expected = hb.XGBRegressor(n_estimators=2).fit(frame[features], Y, base_margin=X[:, 0])
    model = hd.DaskXGBRegressor(n_estimators=2).fit(
        lazy[features], lazy["y"], base_margin=lazy["a"]
    )
    assert_same_model(model, expected)
    found = model.predict(lazy[features], base_margin=lazy["a"]).compute()
    np.testing.assert_array_equal(found, expected.predict(frame, base_margin=X[:, 0]))
    held = lazy.persist()[features]
    np.testing.assert_array_equal(model.predict(held).compute(), expected.predict(frame))
    model.fit(held, lazy["y"], base_margin=X[:, 0])
    assert_same_model(model, expected)


def test_a_regressor_does_not_go_on_from_a_classifier(client):
    X = np.arange(40.0).reshape(-1, 1)
    earlier = hb.XGBClassifier(n_estimators=1).fit(X, X[:, 0] > 9)
    with pytest.raises(ValueError, match="classifier"):
        hd.DaskXGBRegressor().fit(da.from_array(X), X[:, 0] / 40, xgb_model=earlier)
