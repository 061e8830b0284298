"""Stacking, blending, bagging and voting are scikit-learn's: Hornbeam's estimators go inside."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

import hornbeam
from hornbeam import ensemble
from tests.support.ensembles import KINDS, small, tie_free
from tests.support.samples import mixed_frame

ALL = [small(kind) for kind in KINDS]
ALL += [hornbeam.XGBClassifier(n_estimators=8), hornbeam.XGBRegressor(n_estimators=8)]
CLASSIFIERS = [(type(model).__name__, model) for model in ALL if is_classifier(model)]
REGRESSORS = [(type(model).__name__, model) for model in ALL if not is_classifier(model)]


def test_stacking_takes_frames_with_text_and_gaps():
    frame, y = mixed_frame(600)
    stack = StackingRegressor(REGRESSORS, cv=3).fit(frame[:400], y[:400])
    scores = [model.score(frame[400:], y[400:]) for model in stack.estimators_]
    assert stack.score(frame[400:], y[400:]) > np.median(scores)
    labels = np.where(y > np.median(y), "high", "low")
    stack = StackingClassifier(CLASSIFIERS, cv=3).fit(frame[:400], labels[:400])
    assert stack.score(frame[400:], labels[400:]) > 0.85


def test_blending_fits_only_the_last_step_on_the_holdout():
    X, y, new = tie_free()
    models = [(name, clone(model).fit(X[:400], y[:400])) for name, model in REGRESSORS]

    def columns(X):
        return np.column_stack([model.predict(X) for _, model in models])

    expected = LinearRegression().fit(columns(X[400:]), y[400:]).predict(columns(new))
    blend = StackingRegressor(models, LinearRegression(), cv="prefit").fit(X[400:], y[400:])
    assert_allclose(blend.predict(new), expected)


@pytest.mark.parametrize("model", ALL, ids=lambda model: type(model).__name__)
def test_any_can_be_bagged(model):
    X, y, _ = tie_free(2 if is_classifier(model) else 0)
    bagging = BaggingClassifier if is_classifier(model) else BaggingRegressor
    bag = bagging(model, 4, random_state=0).fit(X[:400], y[:400])
    assert len({each.predict(X).tobytes() for each in bag.estimators_}) > 1
    alone = clone(model).fit(X[:400], y[:400])
    assert bag.score(X[400:], y[400:]) > alone.score(X[400:], y[400:]) - 0.08


def test_a_soft_vote_is_the_mean_of_the_probabilities():
    X, y, new = tie_free(2, rows=200)
    expected = np.mean([clone(model).fit(X, y).predict_proba(new) for _, model in CLASSIFIERS], 0)
    assert_allclose(
        VotingClassifier(CLASSIFIERS, voting="soft").fit(X, y).predict_proba(new), expected
    )


def test_two_class_boosters_take_more_one_against_the_rest():
    X, y, _ = tie_free(3)
    assert OneVsRestClassifier(ensemble.MadaBoostClassifier()).fit(X, y).score(X, y) > 0.65


def test_a_search_reaches_the_weak_tree():
    X, _, _ = tie_free()
    model = ensemble.AdaBoostClassifier(ensemble.DecisionTreeClassifier(), n_estimators=20)
    search = GridSearchCV(model, {"estimator__max_depth": [1, 3]}, cv=2)
    assert search.fit(X, X[:, 0] * X[:, 1] > 0).best_params_ == {"estimator__max_depth": 3}
