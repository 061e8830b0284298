"""Every loss through the whole trainer."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import hornbeam
from tests.support.losses import CASES

REGRESSIONS = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": 0.7},
    "reg:expectileerror": {"expectile_alpha": 0.7},
    "count:poisson": {},
    "reg:gamma": {},
    "reg:tweedie": {},
}
X = np.random.default_rng(0).uniform(-1, 1, (1000, 3)).round(2)
SIGNAL = X[:, 0] + np.sign(X[:, 1]) * X[:, 2] / 2  # within 1.5 of zero
every_loss = pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))


def matrix(features, targets):
    return hornbeam.DMatrix(
        features,
        None if targets.label is None else targets.label.T,
        weight=targets.weight,
        qid=targets.query,
        label_lower_bound=targets.lower_bound,
        label_upper_bound=targets.upper_bound,
    )


def fitted(objective, label, rounds=100, **params):
    params = {"objective": objective, "nthread": 1} | REGRESSIONS[objective] | params
    return hornbeam.train(params, hornbeam.DMatrix(X, label), rounds)


@every_loss
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_learns_and_survives_saving(case, strategy, tmp_path):
    train, test = (matrix(X, case.targets(SIGNAL * 2, seed)) for seed in (0, 1))
    params, log = case.params | {"max_depth": 3, "multi_strategy": strategy, "nthread": 1}, {}
    booster = hornbeam.train(
        params, train, 8, evals=[(test, "test")], evals_result=log, verbose_eval=False
    )
    (history,) = log["test"].values()
    start = float(hornbeam.train(params, train, 0).eval(test).split(":")[-1])
    assert (history[-1] - start) * (1 if params["objective"].startswith("rank") else -1) > 0.01
    booster.save_model(tmp_path / "model.hornbeam")
    loaded = hornbeam.Booster(model_file=tmp_path / "model.hornbeam")
    assert_array_equal(loaded.predict(test), booster.predict(test))
    resumed = hornbeam.train(params, train, 3, xgb_model=hornbeam.train(params, train, 5))
    assert_array_equal(resumed.predict(test), booster.predict(test))


@every_loss
def test_a_whole_weight_is_a_repeated_row(case):
    targets, repeats = case.targets(SIGNAL), np.random.default_rng(0).integers(0, 3, len(X))
    repeats = repeats if targets.query is None else repeats[targets.query]
    copy, rows = np.nonzero(np.arange(2)[:, None] < repeats)
    repeated = targets.take(rows)
    if targets.query is not None:
        repeated = dataclasses.replace(repeated, query=repeated.query * 2 + copy)
    sets = matrix(X, dataclasses.replace(targets, weight=repeats * 1.0)), matrix(X[rows], repeated)
    models = (
        hornbeam.train(case.params | {"max_depth": 3, "nthread": 1}, data, 4) for data in sets
    )
    assert_allclose(*(model.predict(sets[1], output_margin=True) for model in models), atol=1e-7)


@pytest.mark.parametrize("objective", REGRESSIONS)
@pytest.mark.parametrize(("level", "spread"), [(1e-8, 5e-9), (1e3, 500), (1e6, 5e5), (1e6, 2)])
def test_converges_at_any_scale(objective, level, spread):
    label = level + spread * SIGNAL
    assert r2_score(label, fitted(objective, label).inplace_predict(X)) > 0.98


@pytest.mark.parametrize("objective", ["reg:gamma", "reg:tweedie", "reg:squaredlogerror"])
def test_relative_losses_fit_labels_of_many_sizes(objective):
    label = 1e4 * np.exp(5 * SIGNAL)
    assert np.median(abs(np.log(fitted(objective, label).inplace_predict(X) / label))) < 0.15


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:pseudohubererror"])
def test_robust_losses_ignore_an_outlier(objective):
    label = np.append(SIGNAL[:-1], 1e12)
    assert np.median(abs(fitted(objective, label).inplace_predict(X) - label)) < 0.03


@pytest.mark.parametrize("objective", REGRESSIONS)
def test_leaves_keep_to_monotone_bounds(objective):
    label = 3 + SIGNAL + np.sin(9 * X[:, 0])
    booster = fitted(objective, label, 20, monotone_constraints=(1, 0, 0))
    for row in X[:20]:
        line = np.column_stack([np.linspace(-1, 1, 50), np.tile(row[1:], (50, 1))])
        assert np.diff(booster.inplace_predict(line)).min() >= 0


def test_quantiles_cover_their_share_and_never_cross():
    levels, rng = [0.1, 0.5, 0.52, 0.9], np.random.default_rng(1)
    label, fresh = SIGNAL + rng.normal(size=(2, len(X))) * (1.2 + X[:, 0])
    booster = fitted("reg:quantileerror", label, 20, quantile_alpha=levels, max_depth=2)
    predicted = booster.inplace_predict(X)
    assert np.diff(predicted).min() >= 0
    assert_allclose((fresh[:, None] < predicted).mean(0), levels, atol=0.05)


@pytest.mark.parametrize(("level", "ridge"), [(0.5, 0), (0.5, 1), (0.9, 1), (0.9, 5)])
def test_reg_lambda_shrinks_a_quantile_by_its_rows_information(level, ridge):
    X, y = np.repeat([[0.0], [1.0]], 11, axis=0), np.repeat([-1.0, 3.0], 11)
    params = {"objective": "reg:quantileerror", "quantile_alpha": level, "reg_lambda": ridge}
    booster = hornbeam.train(params | {"eta": 1, "base_score": 0}, hornbeam.DMatrix(X, y), 1)
    information = 11 * level * (1 - level)
    np.testing.assert_allclose(booster.inplace_predict(X), y * information / (information + ridge))
