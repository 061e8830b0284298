"""The estimators among scikit-learn's own tools."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hornbeam as xgb
from hornbeam.params import SETTINGS
from tests.support.samples import classification, mixed_frame, ranking, regression


@parametrize_with_checks([xgb.XGBClassifier(n_estimators=20), xgb.XGBRegressor(n_estimators=20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [xgb.XGBClassifier, xgb.XGBRegressor, xgb.XGBRanker])
def test_every_parameter_survives_clone_set_params_and_pickle(kind):
    given = {name: f"some {name}" for name in SETTINGS}
    for estimator in (kind(**given), kind().set_params(**given)):
        twin = pickle.loads(pickle.dumps(clone(estimator)))
        assert given.items() <= twin.get_params().items()
        assert twin.focal_gamma == "some focal_gamma"
        twin.focal_gamma = 1
        assert twin.get_params()["focal_gamma"] == 1
    assert repr(kind(max_depth=2, top_rate=0.5)) == f"{kind.__name__}(max_depth=2, top_rate=0.5)"


def test_a_subclass_keeps_its_own_parameters_and_the_inherited_ones():
    class Mine(xgb.XGBRegressor):
        def __init__(self, *, flavour=1, huber_slope=3.0, **kwargs):
            super().__init__(**kwargs)
            self.flavour, self.huber_slope = flavour, huber_slope

    twin = clone(Mine(flavour=2, max_depth=1, n_estimators=2)).fit(*regression())
    params = twin.__hornbeam_model__().params
    assert (twin.flavour, params.max_depth, params.huber_slope) == (2, 1, 3.0)


def test_early_stopping_works_inside_a_pipeline(capsys):
    X, y = classification(600)
    model = xgb.XGBClassifier(n_estimators=500, early_stopping_rounds=5, validation_fraction=0.2)
    assert make_pipeline(StandardScaler(), model).fit(X, y).score(X, y) > 0.85
    assert len(model.evals_result()["validation_0"]["logloss"]) == model.best_iteration + 6 < 500
    assert capsys.readouterr().out == ""


def test_a_search_in_other_processes_gives_the_same_scores():
    frame, y = mixed_frame()
    grid, model = (
        {"max_depth": [1, 3], "min_child_samples": [1, 20]},
        xgb.XGBRegressor(n_estimators=5),
    )
    scores = [
        GridSearchCV(model, grid, cv=2, n_jobs=jobs).fit(frame, y).cv_results_["mean_test_score"]
        for jobs in (1, 2)
    ]
    assert_array_equal(*scores)
    assert scores[0][0] != scores[0][2] != scores[0][3]  # both parameters took effect


def test_metadata_is_routed_to_fit():
    X, y = regression()
    weight, margin = np.arange(300) % 3, X[:, 0]
    with sklearn.config_context(enable_metadata_routing=True):
        model = xgb.XGBRegressor(n_estimators=3).set_score_request(sample_weight=False)
        model.set_fit_request(sample_weight=True, base_margin=True)
        params = {"sample_weight": weight, "base_margin": margin}
        result = cross_validate(model, X, y, params=params, cv=2, return_estimator=True)
    alone = clone(model).fit(X[150:], y[150:], weight[150:], base_margin=margin[150:])
    assert_array_equal(result["estimator"][0].predict(X), alone.predict(X))


def test_calibration_keeps_the_labels():
    X, y = classification(classes=3)
    labels = np.array(["low", "middle", "high"])[y]
    calibrated = CalibratedClassifierCV(xgb.XGBClassifier(n_estimators=5), cv=2).fit(X, labels)
    assert calibrated.score(X, labels) > 0.7


def test_a_ranker_is_cross_validated_through_its_qid_column():
    import pandas as pd

    X, y, qid = ranking()
    frame = pd.DataFrame(X).assign(qid=qid)
    scores = cross_val_score(xgb.XGBRanker(n_estimators=5), frame, y, cv=GroupKFold(2), groups=qid)
    assert scores.min() > 0.9
