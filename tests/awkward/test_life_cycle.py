"""Models that are saved, copied, continued and reused."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score

import hornbeam
from tests.support.faces import agreed_margins, regression_data, train_estimator, train_native

X, Y = regression_data(400)
NOISY = Y + np.random.default_rng(1).normal(0, 1.5, 400)
STOPPING = {"rounds": 60, "early_stopping_rounds": 3, "evals": [(X[300:], NOISY[300:])]}


@pytest.fixture(scope="module")
def stopped():
    """A classifier with a marker, text classes, categories and a best round before its last."""
    frame = pd.DataFrame({"a": np.where(X[:, 1] > 1, -999, X[:, 0]), "b": X[:, 2]})
    frame["c"] = pd.cut(X[:, 2], 6, labels=list("uvwxyz"))
    labels = np.where(NOISY > 0, "up", "down")
    options = STOPPING | {"evals": [(frame[300:], labels[300:])], "missing": -999}
    model = train_estimator(frame[:300], labels[:300], objective="binary:logistic", **options)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model, frame


def test_every_face_heeds_the_best_round_and_the_marker(stopped):
    model, frame = stopped
    best = (0, model.best_iteration + 1)
    expected = model.predict(frame.replace(-999, np.nan), output_margin=True, iteration_range=best)
    assert_array_equal(agreed_margins(model, frame), expected)


@pytest.mark.parametrize("way", ["hornbeam", "json", "ubj", "pickle", "copy", "deepcopy"])
def test_an_estimator_keeps_everything(stopped, way, tmp_path):
    model, frame = stopped
    if way == "pickle":
        twin = pickle.loads(pickle.dumps(model))
    elif way.endswith("copy"):
        twin = getattr(copy, way)(model)
    else:
        model.save_model(tmp_path / f"model.{way}")
        twin = hornbeam.XGBClassifier()
        twin.load_model(tmp_path / f"model.{way}")
    assert twin.best_iteration == model.best_iteration
    assert_array_equal(agreed_margins(twin, frame), agreed_margins(model, frame))
    assert_array_equal(twin.predict(frame), model.predict(frame))


def test_a_booster_keeps_everything(stopped):
    model, frame = stopped
    booster = model.get_booster()
    twins = [booster.copy(), pickle.loads(pickle.dumps(booster)), booster[:]]
    twins += [booster[: model.best_iteration + 1], hornbeam.Booster(model_file=booster.save_raw())]
    for twin in twins:
        assert_array_equal(twin.inplace_predict(frame), booster.inplace_predict(frame))


def test_trees_added_after_early_stopping_count():
    first = train_native(X[:300], NOISY[:300], **STOPPING)
    before, data = first.inplace_predict(X), hornbeam.DMatrix(X[:300], NOISY[:300])
    updated = first.copy()
    updated.update(data, first.num_boosted_rounds())
    estimator = hornbeam.XGBRegressor(n_estimators=5).fit(X[:300], NOISY[:300], xgb_model=first)
    for later in (hornbeam.train({}, data, 5, xgb_model=first), updated, estimator.get_booster()):
        every = later.inplace_predict(X, iteration_range=(0, later.num_boosted_rounds()))
        assert_array_equal(later.inplace_predict(X), every)
        assert not np.allclose(every, before)
    assert_array_equal(first.inplace_predict(X), before)


def agreement(y, chance):
    return -np.mean((y - chance) ** 2)


@pytest.mark.parametrize(
    ("metric", "best"), [(roc_auc_score, np.argmax), (agreement, np.argmax), (log_loss, np.argmin)]
)
def test_early_stopping_on_a_callable_goes_the_right_way(metric, best):
    y = NOISY > 0
    options = STOPPING | {"evals": [(X[300:], y[300:])], "eval_metric": metric, "max_depth": 1}
    model = train_estimator(X[:300], y[:300], objective="binary:logistic", **options)
    assert model.best_iteration == best(model.evals_result()["validation_0"][metric.__name__]) > 0


def test_a_reused_estimator_is_as_a_fresh_one():
    model = hornbeam.XGBClassifier(n_estimators=20, subsample=0.7, early_stopping_rounds=2)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.array(list("abc"))[np.digitize(Y, [0, 1])]
    model.fit(frame, labels, eval_set=[(frame, labels[::-1])], verbose=False)
    model.set_params(early_stopping_rounds=None)
    fresh = clone(model).fit(X[:, :2], Y > 0)
    model.fit(X[:, :2], Y > 0)
    assert_array_equal(model.predict_proba(X[:, :2]), fresh.predict_proba(X[:, :2]))
    assert model.classes_.tolist() == [False, True]
    assert not hasattr(model, "feature_names_in_")


def test_reused_callbacks_parameters_and_matrices_are_as_fresh_ones():
    def run(params, data, stop, log):
        watched = [(hornbeam.DMatrix(X[300:], NOISY[300:]), "held out")]
        options = {"callbacks": [stop], "evals_result": log, "verbose_eval": False}
        booster = hornbeam.train(params, data, 40, evals=watched, **options)
        return booster.inplace_predict(X).tolist(), booster.best_iteration, copy.deepcopy(log)

    def fresh():
        data = hornbeam.DMatrix(X[:300], NOISY[:300])
        return {"eta": 0.4, "subsample": 0.8}, data, hornbeam.callback.EarlyStopping(rounds=3), {}

    params, *used = fresh()
    run(params | {"eta": 0.1, "max_bin": 8}, *used)
    assert run(params, *used) == run(params, *used) == run(*fresh())


@pytest.mark.parametrize("kind", ["DMatrix", "QuantileDMatrix"])
@pytest.mark.parametrize(
    "change", [{"label": -Y}, {"weight": np.arange(400) % 3}, {"base_margin": X[:, 1]}]
)
def test_a_change_to_a_used_matrix_counts(kind, change):
    frame = pd.DataFrame(X).assign(c=np.arange(400).astype(str).astype("U2"))
    data = getattr(hornbeam, kind)(frame, Y)
    before = hornbeam.train({}, data, 3).predict(data)
    data.set_info(**change)
    fresh = getattr(hornbeam, kind)(frame, **{"label": Y} | change)
    after = hornbeam.train({}, data, 3).predict(data)
    assert_array_equal(after, hornbeam.train({}, fresh, 3).predict(fresh))
    assert not np.allclose(after, before)


def test_a_matrix_does_not_follow_later_changes_to_its_arrays():
    features, y = X.copy(), Y.copy()
    data = hornbeam.DMatrix(features, y)
    features[:], y[:] = 0, 0
    assert_array_equal(
        hornbeam.train({}, data, 5).predict(data), train_native(X, Y).inplace_predict(X)
    )
