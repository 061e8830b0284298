"""What a model's margins and predictions measure."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from hornbeam.metrics.links import EXPONENTIAL, LOGISTIC, SIGMOID, SOFTMAX, STEP, Link
from hornbeam.model.forest import LEAF
from hornbeam.model.model import ENSEMBLE_RECORD, Model
from hornbeam.objectives import objective_for
from hornbeam.predict.medians import median_weights, weighted_medians


def _link(model: Model) -> Link:
    return objective_for(model.params).transform


def is_multiclass(model: Model) -> bool:
    link = _link(model)
    return SOFTMAX in (link, link.scored)


def predicts_probability(model: Model) -> bool:
    return _link(model).form == LOGISTIC or is_multiclass(model)


def predictions(model: Model, margin: NDArray[np.float64]) -> NDArray[np.float64]:
    """As the model predicts, but probabilities where it would give a class or log-odds."""
    link = _link(model)
    transform = SIGMOID if link.form == LOGISTIC else link.scored or link
    return transform(margin.copy())


def for_scoring(model: Model, margin: NDArray[np.float64]) -> tuple[Model, NDArray[np.float64]]:
    """A model and margins to be judged by the usual metrics; its trees do not follow.

    AdaBoost's regression trees are pooled by their median. A forest's margins are its classes'
    shares, fitted by squared error, and become a classifier's.
    """
    if (weights := median_weights(model)) is not None:
        medians = weighted_medians(margin.T, weights, model.params.nthread)
        return dataclasses.replace(model, intercept=model.intercept[:1]), medians[:, None]
    is_of_shares = model.classes and model.params.objective == "reg:squarederror"
    if not is_of_shares or ENSEMBLE_RECORD not in model.attributes:
        return model, margin
    forest, is_binary = model.forest, model.outputs == 1
    cover = forest.cover * (forest.left == LEAF)
    overall = forest.trees * (cover @ forest.value) / cover.sum()
    least = np.finfo(np.float64).eps
    shares = np.clip(np.vstack([overall, margin]), least, 1 - least)
    log_odds = np.log(shares / (1 - shares) if is_binary else shares)
    params = dataclasses.replace(
        model.params,
        objective="binary:logistic" if is_binary else "multi:softprob",
        num_class=0 if is_binary else model.outputs,
    )
    return dataclasses.replace(model, params=params, intercept=log_odds[0]), log_odds[1:]


def prediction_unit(model: Model) -> str:
    return "probability" if predicts_probability(model) else "prediction"


def margin_unit(model: Model) -> str:
    if is_multiclass(model):
        return "class score"
    units = {LOGISTIC: "log-odds", EXPONENTIAL: "log of the prediction", STEP: "margin"}
    return units.get(_link(model).form, "prediction")
