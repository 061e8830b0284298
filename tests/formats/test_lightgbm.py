import lightgbm
import numpy as np
import pytest
from scipy import sparse

from hornbeam import formats
from hornbeam.errors import ModelError
from tests.support.model_files import (
    as_codes,
    assert_same_model,
    mixed_frame,
    prediction_of,
    targets_for,
)

FRAME, SIGNAL = mixed_frame()
FRESH, _ = mixed_frame(seed=1)
MATRIX = as_codes(FRAME)
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 5, "min_data_per_group": 5}


def train(data, label=SIGNAL, categorical="auto", **params):
    dataset = lightgbm.Dataset(data, label, group=[20] * 15, categorical_feature=categorical)
    return lightgbm.train(QUIET | params, dataset, 5)


def imported(booster):
    return formats.from_bytes(booster.model_to_string().encode())


def assert_predicts_alike(booster, data):
    ours = prediction_of(imported(booster), data)
    np.testing.assert_allclose(ours, booster.predict(data).reshape(ours.shape), 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("objective", "like"),
    [
        *[(name, "reg") for name in ("l2", "l1", "huber", "fair", "quantile", "mape")],
        *[(name, "reg") for name in ("poisson", "gamma", "tweedie")],
        *[(name, "binary") for name in ("binary", "cross_entropy", "lambdarank", "rank_xendcg")],
        *[(name, "multi") for name in ("multiclass", "multiclassova")],
    ],
)
def test_every_objective(objective, like):
    params = {"objective": objective, "sigmoid": 0.7, "num_class": 3 if like == "multi" else 1}
    assert_predicts_alike(train(FRAME, **targets_for(like, SIGNAL), **params), FRESH)


@pytest.mark.parametrize(
    "params",
    [
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5},
        {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"min_gain_to_split": 1e9},
        {"objective": lambda margin, data: (margin - SIGNAL, np.ones(len(margin)))},
    ],
)
def test_kinds_of_model(params):
    booster = train(MATRIX, **params)
    assert_predicts_alike(booster, as_codes(FRESH))
    assert_predicts_alike(booster, sparse.csr_matrix(np.where(MATRIX > 0.5, MATRIX, 0)))


def test_missing_values_that_training_never_saw_count_as_zero():
    assert_predicts_alike(train(np.nan_to_num(MATRIX, nan=1)), MATRIX)


def test_a_value_on_a_threshold_goes_left():
    booster = train(MATRIX[:, :1])
    forest = imported(booster).forest
    above = forest.threshold[(forest.left >= 0) & np.isfinite(forest.threshold)]
    assert_predicts_alike(booster, np.append(above, np.nextafter(above, -np.inf))[:, None])


def test_codes_known_unknown_and_past_one_word_of_bits():
    data = MATRIX * [1, 17, 1, 1]
    booster = train(data, categorical=[1, 3])
    data[::4, 1], data[::5, 3] = 1000, -2
    assert_predicts_alike(booster, data)


def test_names_reordered_and_unseen():
    towns = FRESH.town.cat.rename_categories({"Ely": "York"})
    fresh = FRESH.assign(town=towns.cat.reorder_categories(towns.cat.categories[::-1]))
    assert_predicts_alike(train(FRAME), fresh)


def test_ordered_categories_are_numbers():
    frame = FRAME.assign(size=FRAME["size"].cat.as_ordered())
    assert_predicts_alike(train(frame), frame)


def test_line_ends_and_a_byte_order_mark():
    booster = train(FRAME)
    text = booster.model_to_string().replace("\n", "\r\n").encode("utf-8-sig")
    assert_same_model(formats.from_bytes(text), imported(booster))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"linear_tree": True}, "linear trees"),
        ({"reg_sqrt": True}, "sqrt"),
        ({"zero_as_missing": True, "categorical": [1]}, "0 as missing"),
    ],
)
def test_what_would_be_misread_is_refused(params, cause):
    with pytest.raises(ModelError, match=cause):
        imported(train(MATRIX, **params))


def test_a_file_cut_short_is_refused():
    text = train(FRAME).model_to_string()
    for mark in ("Tree=3", "feature_importances", "[metric", '"Cork"'):
        with pytest.raises(ModelError):
            formats.from_bytes(text[: text.index(mark)].encode())
