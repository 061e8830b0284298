import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

from hornbeam import formats
from hornbeam.errors import ModelError
from tests.support.forests import slow_leaves
from tests.support.model_files import (
    OBJECTIVES,
    as_codes,
    assert_close,
    assert_same_model,
    margin_of,
    mixed_frame,
    prediction_of,
    targets_for,
)

FRAME, SIGNAL = mixed_frame()
MATRIX = as_codes(FRAME)
VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def matrix(data, label=None, **options):
    return xgboost.DMatrix(data, label, enable_categorical=True, nthread=1, **options)


def train(data=None, rounds=4, **params):
    return xgboost.train({"nthread": 1, **params}, data or matrix(MATRIX, SIGNAL), rounds)


def imported(booster):
    model = formats.from_bytes(booster.save_raw("ubj"))
    assert_same_model(formats.from_bytes(booster.save_raw("json")), model)
    return model


def assert_predicts_alike(booster, data, **options):
    assert_close(prediction_of(imported(booster), data), booster.predict(matrix(data, **options)))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective(objective):
    if objective == "reg:expectileerror" and VERSION < (3, 3):
        pytest.skip("XGBoost 3.3 added it")
    data = matrix(FRAME, **targets_for(objective, SIGNAL))
    booster = train(data, objective=objective, **OBJECTIVES[objective])
    model, (fresh, _) = imported(booster), mixed_frame(seed=1)
    assert_close(margin_of(model, fresh), booster.predict(matrix(fresh), output_margin=True))
    if objective != "reg:quantileerror" or VERSION >= (3, 4):  # earlier, quantiles could cross
        assert_close(prediction_of(model, fresh), booster.predict(matrix(fresh)))
    assert model.params.objective.startswith(objective)


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 3, "subsample": 0.5},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
        {"tree_method": "exact", "gamma": 2},
        {"tree_method": "approx"},
        {"multi_strategy": "multi_output_tree"},
        {"gamma": 1e9},
        {"rounds": 0},
    ],
)
@pytest.mark.parametrize("outputs", [1, 2])
def test_kinds_of_tree(params, outputs):
    booster = train(matrix(MATRIX, np.c_[SIGNAL, SIGNAL**2][:, :outputs]), **params)
    assert_predicts_alike(booster, MATRIX)
    assert imported(booster).forest.rounds == booster.num_boosted_rounds()


def test_pruned_nodes_are_dropped():
    booster = train(tree_method="exact", gamma=2)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    deleted = sum(int(tree["tree_param"]["num_deleted"]) for tree in trees)
    assert deleted > 0
    assert len(imported(booster).forest.left) == sum(len(t["parents"]) for t in trees) - deleted


def test_leaves_keep_their_numbers_and_splits_hold_means():
    booster = train(grow_policy="lossguide", max_leaves=12)
    model = imported(booster)
    leaves = slow_leaves(model.forest, MATRIX)
    assert np.array_equal(leaves, booster.predict(matrix(MATRIX), pred_leaf=True))
    assert model.forest.value[0, 0] == pytest.approx(model.forest.value[leaves[:, 0]].mean())


def test_float64_input_beside_a_threshold_goes_where_xgboost_sends_it():
    booster = train(matrix(MATRIX[:, :1], SIGNAL))
    forest = imported(booster).forest
    at = forest.threshold[forest.left >= 0]
    near = np.concatenate([at, np.nextafter(at, -np.inf), at.astype(np.float32)])[:, None]
    assert np.array_equal(slow_leaves(forest, near), booster.predict(matrix(near), pred_leaf=True))


def test_an_absent_sparse_entry_is_missing():
    data = sparse.csr_matrix(np.where(MATRIX > 0.5, MATRIX, 0))
    assert_predicts_alike(train(matrix(data, SIGNAL)), data)


def test_a_share_near_one():
    label = np.arange(len(SIGNAL)) > 20
    booster = train(matrix(MATRIX, label), objective="binary:logistic", base_score=0.99999)
    wanted = booster.predict(matrix(MATRIX), output_margin=True)
    assert_close(margin_of(imported(booster), MATRIX), wanted)


def test_categories_by_name_and_by_code():
    booster = train(matrix(FRAME, SIGNAL))
    assert imported(booster).schema.columns[3].categories[:4] == (10, 20, 30, 45)
    reordered = FRAME.assign(
        town=FRAME.town.cat.reorder_categories(FRAME.town.cat.categories[::-1])
    )
    assert_predicts_alike(booster, reordered)
    types = {"feature_types": booster.feature_types, "feature_names": booster.feature_names}
    assert_predicts_alike(booster, MATRIX, **types)


def test_unknown_codes_go_left_and_not_where_missing_goes():
    types = {"feature_types": list("qcqc")}
    booster, unknown = train(matrix(MATRIX, SIGNAL, **types), rounds=8), MATRIX.copy()
    unknown[::2, 1], unknown[::3, 3] = 50, 4
    assert_predicts_alike(booster, unknown, **types)


@pytest.mark.skipif(VERSION < (3, 4), reason="XGBoost cut such names short")
@pytest.mark.parametrize(
    "names", [["é", "漢字", "z"], np.uint16([1, 2, 60_000]), np.int8([-9, 0, 9])]
)
def test_any_category_name(names):
    frame = pd.DataFrame({"c": pd.Categorical.from_codes(np.arange(30) % 3, names)})
    booster = train(matrix(frame, np.arange(30) % 3))
    assert imported(booster).schema.columns[0].categories[:3] == tuple(names)
    assert_predicts_alike(booster, frame)


def test_an_estimator_keeps_its_best_round_and_classes(tmp_path):
    label, noise = np.digitize(SIGNAL, [-1, 1]), np.arange(len(SIGNAL)) % 3
    estimator = xgboost.XGBClassifier(n_estimators=20, early_stopping_rounds=3, n_jobs=1)
    estimator.fit(MATRIX, label, eval_set=[(MATRIX, noise)], verbose=False)
    estimator.get_booster().set_attr(note="kept")
    estimator.save_model(tmp_path / "m.json")
    model = formats.load(tmp_path / "m.json")
    assert (model.best_round, model.best_score) == (estimator.best_iteration, estimator.best_score)
    assert model.best_round < model.forest.rounds - 1
    assert (model.classes, model.attributes) == ((0, 1, 2), {"note": "kept"})
    assert_close(prediction_of(model, MATRIX), estimator.predict_proba(MATRIX))


def test_other_things_that_xgboost_writes_are_named():
    booster = train()
    others = {
        "gblinear": train(booster="gblinear").save_raw(),
        "configuration": booster.save_config().encode(),
        "dumps": booster.get_dump(dump_format="json")[0].encode(),
    }
    for cause, data in others.items():
        with pytest.raises(ModelError, match=cause):
            formats.from_bytes(data)


@pytest.mark.parametrize(
    ("field", "place", "value", "fault"),
    [
        ("left_children", 1, 0, "loop"),
        ("left_children", 1, 5, "share a child"),
        ("right_children", 0, 10**6, "outside its tree"),
        ("right_children", 0, 2**32 + 2, "right_children"),
        ("split_indices", 0, 4, "feature outside"),
        ("split_type", 0, 1, "category sets"),
        ("tree_param", "num_nodes", str(10**12), "claims 1,000,000,000,000 nodes"),
    ],
)
def test_a_damaged_tree(field, place, value, fault):
    document = json.loads(train().save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][1][field][place] = value
    with pytest.raises(ModelError, match=fault):
        formats.from_bytes(json.dumps(document).encode())
