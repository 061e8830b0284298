"""What a model's margins and predictions measure."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.metrics.links import EXPONENTIAL, LOGISTIC, SIGMOID, SOFTMAX, STEP, Link
from hornbeam.model.model import Model
from hornbeam.objectives import objective_for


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


def prediction_unit(model: Model) -> str:
    return "probability" if predicts_probability(model) else "prediction"


def margin_unit(model: Model) -> str:
    if is_multiclass(model):
        return "class score"
    units = {LOGISTIC: "log-odds", EXPONENTIAL: "log of the prediction", STEP: "margin"}
    return units.get(_link(model).form, "prediction")
