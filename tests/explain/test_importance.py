import numpy as np
import pytest
import xgboost

from hornbeam.errors import ParameterError
from hornbeam.explain.importance import KINDS, importance
from hornbeam.formats import from_bytes
from tests.support.forests import random_model


@pytest.mark.parametrize("kind", KINDS)
def test_importance_matches_xgboost(kind):
    X = np.random.default_rng(0).normal(size=(300, 4)) * [1, 1, 0, 1]
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(X, X[:, 0] * X[:, 1]), 4)
    scores = booster.get_score(importance_type=kind)
    wanted = [scores.get(f"f{feature}", 0) for feature in range(4)]
    assert wanted[2] == 0
    assert importance(from_bytes(booster.save_raw()), kind) == pytest.approx(wanted, rel=1e-5)


def test_importance_stops_at_the_best_round():
    model = random_model(rounds=5, depth=1, best_round=1)
    assert importance(model, "weight").sum() == 2
    assert importance(random_model(rounds=5, depth=1), "weight").sum() == 5
    assert importance(random_model(rounds=0), "gain").tolist() == [0] * 6


def test_an_unknown_kind_lists_the_known_ones():
    with pytest.raises(ParameterError, match="total_gain"):
        importance(random_model(), "split")
