"""What the tests of model files share: data, a plain way to predict, and equality of models."""

import dataclasses

import numpy as np
import pandas as pd

from hornbeam.data.ingest import conform
from hornbeam.objectives import objective_for
from tests.support.forests import slow_margin

# Each of XGBoost's objectives, with the settings that it needs.
OBJECTIVES = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:logistic": {},
    "reg:pseudohubererror": {"huber_slope": 2.0},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": [0.4, 0.5, 0.6]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.5, 0.9]},
    "reg:gamma": {},
    "reg:tweedie": {"tweedie_variance_power": 1.25},
    "count:poisson": {},
    "binary:logistic": {},
    "binary:logitraw": {},
    "binary:hinge": {},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "survival:cox": {},
    "survival:aft": {"aft_loss_distribution": "logistic"},
    "rank:ndcg": {},
    "rank:map": {},
    "rank:pairwise": {},
}


def mixed_frame(rows=300, seed=0):
    """Numbers, prices, names and integer categories, with gaps; and a signal that uses them all."""
    rng = np.random.default_rng(seed)
    town, size = rng.integers(6, size=rows), rng.integers(4, size=rows)
    x, price = rng.normal(size=rows), rng.uniform(1, 500, rows).round(2)
    signal = x + price / 250 + (town % 3) + (size == 1) * 1.5 + rng.normal(size=rows) / 4

    def with_gaps(values, gap):
        return np.where(rng.random(rows) < 0.1, gap, values)

    towns = ["Ayr", "Bath", "Cork", "Derry", "Ely", "Fife"]
    columns = {
        "x": with_gaps(x, np.nan),
        "town": pd.Categorical.from_codes(with_gaps(town, -1), towns),
        "price": with_gaps(price, np.nan),
        "size": pd.Categorical.from_codes(with_gaps(size, -1), [10, 20, 30, 45]),
    }
    return pd.DataFrame(columns), signal - signal.mean()


def as_codes(frame):
    """The frame as a matrix, with each category's code."""
    columns = [
        column.cat.codes.replace(-1, np.nan) if column.dtype == "category" else column
        for _, column in frame.items()
    ]
    return np.column_stack(columns).astype(np.float64)


def targets_for(objective, signal):
    """Keywords for a DMatrix."""
    if objective.startswith("multi"):
        return {"label": np.digitize(signal, [-0.7, 0.7])}
    if objective.startswith("rank"):
        return {"label": (signal > 0.5) * 1.0, "qid": np.arange(len(signal)) // 20}
    if objective.startswith("binary") or objective == "reg:logistic":
        return {"label": (signal > 0.5) * 1.0}
    label = np.exp(signal / 3)
    if objective == "survival:aft":
        return {"label_lower_bound": label, "label_upper_bound": label * 1.5}
    return {"label": label}


def margin_of(model, data):
    return slow_margin(model, conform(data, model.schema))


def prediction_of(model, data):
    return objective_for(model.params).transform(margin_of(model, data))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), rtol=1e-5, atol=1e-5)


def assert_same_model(found, wanted):
    """Every field of the model and its forest, bit for bit."""
    assert repr(found.schema.to_json()) == repr(wanted.schema.to_json())
    assert (found.derived is None) == (wanted.derived is None)
    derived = [(found.derived, wanted.derived)] if wanted.derived else []
    for owner, other in ((found, wanted), (found.forest, wanted.forest), *derived):
        for field in dataclasses.fields(other):
            mine, theirs = getattr(owner, field.name), getattr(other, field.name)
            if isinstance(theirs, np.ndarray):
                assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape), field.name
                assert mine.tobytes() == theirs.tobytes(), field.name
            elif field.name in ("classes", "history", "best_score"):
                assert repr(mine) == repr(theirs), field.name
            elif field.name not in ("forest", "derived"):
                assert mine == theirs, field.name
