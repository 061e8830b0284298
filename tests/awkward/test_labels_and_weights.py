"""Awkward labels and weights that must work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import hornbeam
from tests.support.faces import fitted_margins, regression_data, train_estimator

X, Y = regression_data(400)


@pytest.mark.parametrize(
    "classes", [("ham", "spam"), (False, True), (1, 2), (-1, 1), (0.0, 7.0), ("a", "b", "c")]
)
def test_class_labels_are_predicted_as_given(classes, tmp_path):
    codes = np.digitize(Y, [0, 1][: len(classes) - 1])
    labels, last = np.array(classes)[codes], codes == codes.max()

    def fit(y):
        model = hornbeam.XGBClassifier(n_estimators=5)
        return model.fit(X, y, eval_set=[(X[last], y[last])], verbose=False)

    model, coded, loaded = fit(labels), fit(codes), hornbeam.XGBClassifier()
    assert model.evals_result() == coded.evals_result()
    model.save_model(tmp_path / "model.hornbeam")
    loaded.load_model(tmp_path / "model.hornbeam")
    for each in (model, loaded):
        assert repr(each.classes_.tolist()) == repr(list(classes))
        assert_array_equal(each.predict(X), np.array(classes)[coded.predict(X)], strict=True)
        assert_array_equal(each.predict(X[:1]), each.predict(X)[:1], strict=True)


def test_text_labels_work_natively_in_evaluation_sets_too():
    labels = np.where(Y > 0, "yes", "no")
    options = {"objective": "binary:logistic", "evals": [(X[Y > 0], labels[Y > 0])]}
    expected = fitted_margins(X, Y > 0, objective="binary:logistic")
    assert_array_equal(fitted_margins(X, labels, **options), expected)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 2), (0, 1e-8), (0, 1e25), (0, 1e-25)])
def test_labels_at_any_scale_are_learned_as_well(shift, scale):
    moved = shift + scale * Y
    score = r2_score(moved, fitted_margins(X, moved, rounds=30))
    assert score == pytest.approx(r2_score(Y, fitted_margins(X, Y, rounds=30)), abs=1e-3)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize(
    "loss",
    [
        {"objective": "reg:squarederror"},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:pseudohubererror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
        {"objective": "reg:expectileerror", "expectile_alpha": 0.5},
        {"objective": "reg:squaredlogerror"},
        {"objective": "reg:gamma"},
        {"objective": "reg:tweedie"},
        {"objective": "count:poisson"},
    ],
    ids=lambda loss: loss["objective"],
)
def test_any_loss_converges_far_from_unit_scale(loss, scale):
    y = scale * (Y + 6)
    assert r2_score(y, train_estimator(X, y, rounds=60, **loss).predict(X)) > 0.9


def test_one_huge_label_leaves_the_other_rows_learned():
    features, y = regression_data(2000)
    spoiled = np.r_[1e12, y[1:]]
    error = np.abs(train_estimator(features, spoiled, rounds=200).predict(features) - y)
    assert np.median(error) < 0.15


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
@pytest.mark.parametrize(
    "weight",
    [np.full(400, 1 / 400), np.full(400, 1e-6), np.logspace(-6, 6, 400), np.full(400, 1e30)],
    ids=["sum to one", "tiny", "twelve decades", "huge"],
)
def test_weights_at_any_scale_learn(weight, objective):
    y = Y if objective.startswith("reg") else Y > 0
    margins = fitted_margins(X, y, weight=weight, objective=objective, rounds=30)
    if objective.startswith("reg"):
        assert r2_score(y, margins) > 0.9
    else:
        assert np.mean((margins > 0) == y) > 0.9


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic"])
@pytest.mark.parametrize("dtype", [int, bool])
def test_a_weight_is_a_number_of_repeats(dtype, objective):
    repeats = np.random.default_rng(0).integers(0, 4, 200).astype(dtype)
    columns = {"a": X[:200, 0], "b": X[:200, 2], "c": (X[:200, 1] * 8).astype(int).astype(str)}
    y = Y[:200] if objective.startswith("reg") else Y[:200] > 0
    repeated = {name: values.repeat(repeats) for name, values in columns.items()}
    expected = fitted_margins(repeated, y.repeat(repeats), columns, objective=objective)
    weighted = fitted_margins(columns, y, weight=repeats, objective=objective)
    assert_allclose(weighted, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("way", [{"scale_pos_weight": 3}, {"class_weight": {0: 1, 1: 3}}])
def test_class_weights_are_row_weights(way):
    y, loss = (Y > 0.5).astype(int), {"objective": "binary:logistic"}
    expected = fitted_margins(X, y, weight=np.where(y, 3, 1), **loss)
    assert_allclose(fitted_margins(X, y, **way, **loss), expected, rtol=0, atol=1e-7)
