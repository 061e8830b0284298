"""What is special to one loss or another."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.utils.class_weight import compute_sample_weight

from hornbeam.data.targets import Targets
from hornbeam.errors import DataError, ParameterError
from hornbeam.objectives import metrics_for, objective_for
from hornbeam.params import parse
from tests.support.losses import CASES, derivatives, intercept, sample, score


def labelled(label, weight=None):
    return Targets(len(label), np.array([label], np.float64), weight)


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 65, 1000])
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_quantiles_are_numpys(rows, distinct):
    rng, levels = np.random.default_rng(rows), [0, 0.1, 0.25, 0.5, 0.75, 1]
    label, repeats = rng.integers(0, distinct, rows), rng.integers(0, 3, rows) + (rows < 4)
    params = {"objective": "reg:quantileerror", "quantile_alpha": levels}
    for weight, counted in [(None, 1), (repeats * 1.0, repeats), (repeats / 2**30, repeats)]:
        wanted = np.quantile(np.repeat(label, counted), levels, method="averaged_inverted_cdf")
        assert_array_equal(intercept(params, labelled(label, weight)), wanted)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_the_pseudo_huber_intercept_is_found_at_any_scale_despite_an_outlier(scale):
    label = np.append(np.random.default_rng(0).normal(5, 1, 200), 1e12) * scale
    best = optimize.brentq(
        lambda m: np.sum((m - label) / np.hypot(1, m - label)),
        0,
        label[-1],
        xtol=1e-30,
        maxiter=999,
    )
    assert_allclose(intercept({"objective": "reg:pseudohubererror"}, labelled(label)), best, 1e-9)


@pytest.mark.parametrize("levels", [[0.9, 0.1, 0.5], list(np.linspace(0.9, 0.1, 9))])
@pytest.mark.parametrize("kind", ["quantile", "expectile"])
def test_levels_never_cross(kind, levels):
    objective = objective_for(parse({"objective": f"reg:{kind}error", f"{kind}_alpha": levels}))
    margin = np.random.default_rng(0).normal(size=(50, len(levels)))
    assert_array_equal(objective.transform(margin.copy())[:, np.argsort(levels)], np.sort(margin))


def test_chained_expectiles_predict_but_do_not_train():
    objective = objective_for(parse({"objective": "reg:expectileerror:chained"}))
    start = objective.intercept_of([-1, 0.5, 900])
    assert_allclose(objective.transform(start[None].copy()), [[-1, 0.5, 900]])
    assert_allclose(objective.base_score_of(start), [-1, 0.5, 900])
    with pytest.raises(ParameterError, match="cannot be trained"):
        objective.check(labelled([1]))


@pytest.mark.parametrize("name", ["binary:logistic", "binary:focal", "multi:softprob"])
@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.5, 1: 4}])
def test_class_weights_are_row_weights(name, class_weight):
    targets = dataclasses.replace(sample(CASES[name], 100)[0], weight=None)
    params = CASES[name].params | {"class_weight": class_weight}
    wanted = compute_sample_weight(class_weight, targets.label[0].astype(int))
    assert_allclose(objective_for(parse(params)).row_weights(targets), wanted)
    weighted = dataclasses.replace(targets, weight=wanted)
    assert_allclose(intercept(params, targets), intercept(CASES[name].params, weighted), atol=1e-12)


def test_scale_pos_weight_multiplies_the_other_weights():
    params = {"objective": "binary:logistic", "scale_pos_weight": 3, "class_weight": {0: 2}}
    targets = labelled([0, 1, 1], np.array([1.0, 1, 5]))
    assert objective_for(parse(params)).row_weights(targets).tolist() == [2, 3, 15]
    assert_allclose(intercept(params, targets), np.log(18 / 2))


def test_focal_loss_keeps_its_true_curvature_where_it_is_convex():
    margin, targets = np.linspace(-1, 6, 50)[None], labelled(np.ones(50))
    focal = {"objective": "binary:focal"}
    low, high = (derivatives(focal, targets, margin + step)[0] for step in (-0.01, 0.01))
    assert_allclose(derivatives(focal, targets, margin)[1], (high - low) / 0.02, rtol=1e-3)
    plain = derivatives({"objective": "binary:logistic"}, targets, margin)
    assert_allclose(derivatives(focal | {"focal_gamma": 0}, targets, margin), plain, rtol=1e-5)


def test_confident_rows_and_large_labels_keep_their_digits():
    margin = np.array([[25.0, -25.0]])
    gradient, _ = derivatives({"objective": "binary:logistic"}, labelled([1, 0]), margin)
    assert_allclose(gradient, special.expit(-25) * np.array([[-1, 1]]), rtol=1e-6)
    label, start = labelled([1e9 + 1, 1e9 - 2]), np.full((1, 2), 1e9)
    assert_array_equal(derivatives({}, label, start)[0], [[-1, 2]])
    assert_allclose(
        derivatives({"objective": "count:poisson"}, label, np.log(start))[0], [[-1, 2]], 1e-5
    )


def test_times_may_come_as_signed_labels_and_may_be_zero():
    aft, margin = {"objective": "survival:aft"}, np.zeros((1, 4))
    bounds = Targets(
        4, lower_bound=np.array([2.0, 3, 0, 0]), upper_bound=np.array([2, np.inf, 2, np.inf])
    )
    gradient = derivatives(aft, bounds, margin)[0][0]
    assert_array_equal(derivatives(aft, labelled([2, -3, 0]), margin[:, :3])[0][0], gradient[:3])
    assert gradient[3] == 0
    assert np.isfinite(score("aft-nloglik", aft, bounds, margin))
    with pytest.raises(DataError, match="row 0 has -2"):
        objective_for(parse(aft)).check(
            dataclasses.replace(bounds, lower_bound=-bounds.lower_bound)
        )


@pytest.mark.parametrize("name", ["binary:logistic", "count:poisson", "multi:softprob"])
def test_labels_that_are_all_zero_have_a_finite_intercept(name):
    assert np.isfinite(intercept({"objective": name}, labelled([0, 0, 0]))).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"objective": "binary:logistc"}, "did you mean 'binary:logistic'"),
        ({"objective": "reg:quantileerror"}, "needs quantile_alpha"),
        ({"objective": "binary:logistic", "base_score": 2}, "between 0 and 1"),
        ({"objective": "count:poisson", "base_score": 0}, "above 0"),
        ({"base_score": [1, 2]}, "2 values for 1 outputs"),
        ({"objective": "multi:softprob", "num_class": 1}, "at least 2"),
        ({"objective": "binary:logistic", "class_weight": {2: 1}}, "names the class 2"),
        ({"class_weight": "balanced"}, "is for classifiers"),
        ({"objective": "binary:logistic", "class_weight": {0: 0, 1: 0}}, "no row has any weight"),
    ],
)
def test_bad_settings_are_explained(params, message):
    with pytest.raises((ParameterError, DataError), match=message):
        intercept(params, labelled([0, 1]))


def test_metrics_are_those_asked_for_or_the_default():
    def names(**params):
        return [metric.name for metric in metrics_for(objective_for(parse(params)))]

    assert names(objective="reg:tweedie") == ["tweedie-nloglik@1.5"]
    assert names(objective="rank:map", lambdarank_num_pair_per_sample=8) == ["map@8"]
    assert names(eval_metric=["mae", "mape"]) == ["mae", "mape"]
    assert names(disable_default_eval_metric=True) == []
