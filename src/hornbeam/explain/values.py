"""SHAP values of users' own models and data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.explain.inputs import base_margin_of, model_of, table_of
from hornbeam.explain.shapley import Explainer


def shap_values(model: Any, X: Any, *, background: Any = None) -> NDArray[np.float64]:
    """Each feature's part in each row's margin, and last the base value.

    The shape is (rows, features + 1), or (rows, outputs, features + 1) for several outputs.
    Without `background` a row is compared with the training data, through the trees' covers.
    With it, a row is compared with those rows, and the base value is their mean margin.
    """
    model = model_of(model)
    table = table_of(X, model.schema)
    references = None if background is None else table_of(background, model.schema)
    values = Explainer(model).contributions(
        table,
        None,
        base_margin_of(X, model, table.rows),
        threads=model.params.nthread,
        background=references,
    )
    return values[:, 0] if model.outputs == 1 else values
