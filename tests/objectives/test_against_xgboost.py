"""XGBoost's gradients, read from the leaves of its trees, against ours."""

import dataclasses
import json

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

from hornbeam.objectives import objective_for
from hornbeam.params import parse
from tests.support.losses import CASES, derivatives, sample

ROWS = 60
# The others are defined differently, or are not in every XGBoost.
ALIKE = [
    *("reg:squarederror", "reg:logistic", "count:poisson", "reg:gamma", "reg:tweedie"),
    *("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax"),
    *("rank:ndcg", "rank:map", "rank:pairwise", "survival:cox", "reg:pseudohubererror"),
    *("survival:aft normal", "survival:aft logistic", "survival:aft extreme"),
]


@pytest.mark.parametrize("key", ALIKE)
def test_gradients_hessians_and_default_metric_agree(key):
    params, (targets, margin) = CASES[key].params, sample(CASES[key], ROWS)
    targets = dataclasses.replace(targets, weight=None)
    if targets.query is not None:
        targets = dataclasses.replace(targets, query=np.sort(targets.query))
    if key == "survival:cox":  # XGBoost's gradients for tied times depend on their order
        targets.label[0] *= 1 + np.arange(ROWS) / 1e4
    data = xgboost.DMatrix(
        np.arange(ROWS)[:, None],
        None if targets.label is None else targets.label.T,
        base_margin=margin.T,
        qid=targets.query,
        label_lower_bound=targets.lower_bound,
        label_upper_bound=targets.upper_bound,
    )
    bare = {"eta": 1e-3, "lambda": 0, "min_child_weight": 0, "max_depth": 99, "nthread": 1}
    classes = {"num_class": 3} if len(margin) > 1 else {}
    log = {}
    settings = params | bare | classes
    booster = xgboost.train(settings, data, 1, evals=[(data, "set")], evals_result=log)
    assert list(log["set"]) == [objective_for(parse(params)).default_metric]

    leaves = booster.predict(data, pred_leaf=True).reshape(ROWS, -1).astype(int)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    for tree, leaf, *ours in zip(
        trees, leaves.T, *derivatives(params, targets, margin), strict=True
    ):
        used = np.unique(leaf)
        gradient, hessian = (np.bincount(leaf, values)[used] for values in ours)
        cover, step = np.array(tree["sum_hessian"])[used], np.array(tree["split_conditions"])[used]
        is_free = np.abs(step) < (0.699e-3 if key == "count:poisson" else np.inf)
        assert_allclose(gradient[is_free], (-step * 1e3 * cover)[is_free], rtol=1e-5, atol=1e-6)
        if key != "reg:pseudohubererror":
            assert_allclose(hessian, cover, rtol=1e-5, atol=1e-6)
        assert is_free.sum() > 2
