import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import xgboost

from hornbeam import formats
from hornbeam.data.schema import Column, Schema
from hornbeam.errors import ModelError
from hornbeam.formats.xgboost import ubjson
from hornbeam.model import Model
from hornbeam.params import parse
from tests.support.forests import forest_of, random_model, random_rows, slow_leaves
from tests.support.model_files import (
    assert_close,
    assert_same_model,
    margin_of,
    mixed_frame,
    prediction_of,
)

both = pytest.mark.parametrize("format", ["json", "ubj"])


def exported(model, format="ubj"):
    data = formats.to_bytes(model, format)
    assert_same_model(formats.from_bytes(data), model)
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(data))


def matrix(data, label=None, **options):
    return xgboost.DMatrix(data, label, enable_categorical=True, nthread=1, **options)


def assert_same_margins(model, data, format="ubj"):
    booster = exported(model, format)
    given = matrix(data, feature_types=booster.feature_types)
    assert_close(margin_of(model, data), booster.predict(given, output_margin=True))


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grid": None},
        {"infinite": True},
        {"outputs": 3},
        {"outputs": 3, "vector_leaves": True},
        {"outputs": 2, "parallel_trees": 3},
        {"best_round": 1},
        {"rounds": 0},
        {"depth": 0},
    ],
)
def test_xgboost_predicts_alike(options, format):
    model = random_model(**options)
    assert_same_margins(model, random_rows(model), format)


def test_leaves_keep_their_numbers_and_shap_values_add_up():
    model = random_model(max_leaves=9)
    booster, rows = exported(model), random_rows(model)
    assert np.array_equal(
        booster.predict(matrix(rows), pred_leaf=True), slow_leaves(model.forest, rows)
    )
    assert_close(margin_of(model, rows), booster.predict(matrix(rows), pred_contribs=True).sum(1))


@both
@pytest.mark.parametrize("sizes", [(10, 20, 30, 45), (-5, 7, 10**6, 10**15)])
def test_a_frame_is_matched_by_name(format, sizes):
    frame, _ = mixed_frame()
    frame["size"] = frame["size"].cat.rename_categories(sizes)
    towns = tuple(frame.town.cat.categories[[3, 0, 5, 1, 4, 2]])
    columns = {1: Column("category", towns), 3: Column("category", sizes)}
    schema = Schema(4, tuple(frame), columns)
    assert_same_margins(
        random_model(width=4, categories={1: 6, 3: 4}, schema=schema), frame, format
    )


@both
@pytest.mark.parametrize(
    "column",
    [
        Column("category", (1, 3, 4, 8)),
        Column("category", (0, 1, 2, 3), match="code"),
        Column("category", (0, 1, 2, None), match="code", spare=True),
    ],
)
def test_an_array_of_known_and_unknown_categories(column, format):
    model = random_model(width=2, rounds=10, categories={1: 4}, schema=Schema(2, None, {1: column}))
    rows = random_rows(model)
    rows[20:, 1] = np.arange(80) % 12
    assert_same_margins(model, rows, format)


def test_an_array_of_categories_that_cannot_be_codes_is_refused():
    schema = Schema(2, None, {1: Column("category", (-1, 0.5))})
    with pytest.raises(ModelError, match=r"'f1'.*\*\.hornbeam"):
        formats.to_bytes(random_model(width=2, categories={1: 2}, schema=schema), "json")


@pytest.mark.parametrize("objective", ["binary:logistic", "binary:focal", "count:poisson"])
@pytest.mark.parametrize("intercept", [-80.0, -20.0, 0.3, 9.0, 20.0])
def test_any_intercept(objective, intercept):
    model = random_model(params=parse({"objective": objective}))
    model = dataclasses.replace(model, intercept=np.array([intercept]))
    rows = random_rows(model)
    assert_same_margins(model, rows)
    assert_close(prediction_of(model, rows), exported(model).predict(matrix(rows)))


def test_an_estimator_loads_a_classifier(tmp_path):
    params = parse({"objective": "multi:softprob", "num_class": 3})
    model = random_model(
        outputs=3, params=params, classes=tuple("abc"), best_round=2, best_score=0.5
    )
    formats.save(model, tmp_path / "m.json")
    (estimator := xgboost.XGBClassifier(n_jobs=1)).load_model(tmp_path / "m.json")
    rows = random_rows(model)
    assert_close(prediction_of(model, rows), estimator.predict_proba(rows))
    assert (estimator.best_iteration, estimator.best_score) == (2, 0.5)


@both
@pytest.mark.parametrize(
    "options", [{}, {"outputs": 2, "vector_leaves": True}, {"categories": {0: 5}}]
)
def test_saving_again_in_xgboost_loses_nothing(format, options):
    model = random_model(grid=None, best_round=3, infinite=True, **options)
    booster = exported(model, format)
    booster.set_attr(note="added")
    wanted = dataclasses.replace(model, attributes={"note": "added"})
    assert_same_model(formats.from_bytes(booster.save_raw(format)), wanted)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("change", ["train on", "slice", "refresh", "base score", "rename"])
def test_exact_values_do_not_override_what_xgboost_changed(change):
    model = random_model(grid=None, best_round=3, best_score=0.5)
    booster, rows = exported(model), random_rows(model)
    data = matrix(rows, np.arange(100.0))
    if change == "train on":
        booster = xgboost.train({"nthread": 1}, data, 3, xgb_model=booster)
    elif change == "slice":
        booster = booster[1:3]
    elif change == "refresh":
        params = {"process_type": "update", "updater": "refresh", "nthread": 1}
        booster = xgboost.train(params, data, 4, xgb_model=booster)
    elif change == "base score":
        booster.set_param("base_score", 7)
    else:
        booster.feature_names = data.feature_names = list("abcdef")
    assert booster.attr("hornbeam_exact")
    found = formats.from_bytes(booster.save_raw())
    assert found.forest.rounds == booster.num_boosted_rounds()
    assert list(found.schema.names or ()) == (booster.feature_names or [])
    assert not found.attributes
    assert_close(margin_of(found, rows), booster.predict(data))


@both
def test_an_imported_model_goes_back_unchanged(format):
    frame, signal = mixed_frame()
    original = xgboost.train({"nthread": 1}, data := matrix(frame, signal), 5)
    returned = exported(formats.from_bytes(original.save_raw()), format)
    assert np.array_equal(returned.predict(data), original.predict(data))
    assert returned.get_dump(with_stats=True) == original.get_dump(with_stats=True)


def test_json_is_strict_and_says_what_ubjson_says(monkeypatch):
    model = random_model(infinite=True, categories={1: 5})
    text = json.loads(formats.to_bytes(model, "json"), parse_constant=pytest.fail)
    monkeypatch.setattr(ubjson, "scan", lambda *_: None)  # the general reader, then
    binary = ubjson.decode(data := formats.to_bytes(model, "ubj"))
    assert_same_model(formats.from_bytes(data), model)
    for first, second in zip(
        *(d["learner"]["gradient_booster"]["model"]["trees"] for d in (text, binary)), strict=True
    ):
        assert first.keys() == second.keys()
        for name in first.keys() - {"id", "tree_param"}:
            assert np.array_equal(np.array(first[name], second[name].dtype), second[name])


def stumps(thresholds, column=None, **fields):
    trees = [[{"feature": 0, "threshold": t, "left": 1}, {}, {"value": 1.0}] for t in thresholds]
    schema = Schema(1, ("x",), {0: column} if column else {})
    return Model(schema, forest_of(trees), np.zeros(1), **{"params": parse()} | fields)


STEPS = np.arange(300)
ORDINARY = {
    "prices": (19.99 + STEPS * 0.01).round(2),
    "large prices": (50_000 + STEPS * 0.01).round(2),
    "longitudes": (-122.45 + STEPS * 1e-4).round(4),
    "measurements": np.sort(np.random.default_rng(0).normal(size=300)),
    "large counts": np.unique(np.random.default_rng(0).integers(10**7, 10**10, 300)) * 1.0,
    "a year of seconds": 1.7e9 + STEPS * 100_003,
    "adjacent float32": 1 + STEPS * 2.0**-23,
}
TOO_FINE = {
    "ids": 1e12 + STEPS,
    "a minute of seconds": 1.7e9 + STEPS[:60],
    "dates as integers": 20240101.0 + STEPS[:28],
    "cents of millions": (5e6 + STEPS * 0.01).round(2),
    "tiny": (1 + STEPS) * 1e-49,
    "huge": (1 + STEPS) * 1e39,
}


@pytest.mark.parametrize("tree_method", ["hist", "exact"])
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_float64_data_exports(name, tree_method):
    values = ORDINARY[name]
    thresholds = values[1:] if tree_method == "hist" else (values[1:] + values[:-1]) / 2
    model = stumps(thresholds, params=parse({"tree_method": tree_method}))
    assert_same_margins(model, pd.DataFrame({"x": values}))


@pytest.mark.parametrize("name", TOO_FINE)
def test_splits_that_need_float64_are_refused(name):
    with pytest.raises(ModelError, match=r"'x'.*float32.*\*\.hornbeam"):
        formats.to_bytes(stumps(TOO_FINE[name]), "json")


def test_training_can_say_that_one_split_is_too_fine():
    with pytest.raises(ModelError, match="float32"):
        formats.to_bytes(stumps([1.7e9 + 30], finer_than_float32=(0,)), "ubj")


def test_integers_beyond_float64_export_only_if_far_apart():
    column = Column("number", offset=2**60)
    values = pd.DataFrame({"x": 2**60 + (STEPS - 150) * 10**15})
    assert_same_margins(stumps((STEPS - 149.5) * 1e15, column), values)
    for thresholds in ([1.0], STEPS * 1000.0):
        with pytest.raises(ModelError, match="float32"):
            formats.to_bytes(stumps(thresholds, column), "ubj")
