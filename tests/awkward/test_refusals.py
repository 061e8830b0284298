"""Input that must be refused, with the column, row or parameter named."""

import json
import struct

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hornbeam
from hornbeam.errors import DataError, HornbeamError, ModelError, ParameterError
from tests.support.faces import PREDICTORS, TRAINERS, regression_data, train_estimator

X, Y = regression_data(50)
FRAME = pd.DataFrame(X, columns=["age", "size", "price"])
every_trainer = pytest.mark.parametrize("train", TRAINERS.values(), ids=TRAINERS)


def spoiled(values, value):
    """With row 7 changed."""
    return np.where(np.arange(len(values)) == 7, value, values)


@every_trainer
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": spoiled(Y, np.nan)}, "label.* row 7"),
        ({"y": spoiled(Y, -np.inf)}, "label.* row 7"),
        ({"y": spoiled(Y > 0, np.nan), "objective": "binary:logistic"}, "label.* row 7"),
        ({"evals": [(X, spoiled(Y, np.nan))]}, "label.* row 7"),
        ({"weight": spoiled(np.ones(50), -1)}, "weight.* row 7"),
        ({"weight": spoiled(np.ones(50), np.nan)}, "weight.* row 7"),
        ({"weight": np.zeros(50)}, "weight is zero"),
        ({"y": Y[1:]}, "label has 49 rows"),
        ({"y": Y[1:] > 0, "objective": "binary:logistic"}, "label has 49 rows"),
        ({"evals": [(X, Y[1:])]}, "label has 49 rows"),
        ({"evals": [(X[:, :2], Y)]}, "2 features"),
        ({"weight": np.ones(49)}, "weight has 49"),
        ({"base_margin": np.ones(49)}, "base_margin has 49"),
        ({"base_margin": np.ones(100)}, "base_margin"),
        ({"X": X[:0], "y": Y[:0]}, "no rows|0 sample"),
        ({"X": FRAME[:0], "y": [], "objective": "binary:logistic"}, "no rows|0 sample"),
        ({"X": FRAME.set_axis(["a", "b", "a"], axis=1)}, "duplicate column names: 'a'"),
        ({"X": FRAME.assign(size=[*Y[1:], "n/a"])}, "column 'size'.* 'n/a'"),
    ],
)
def test_bad_training_data(train, given, message):
    with pytest.raises(DataError, match=message):
        train(**{"X": X, "y": Y} | given)


@every_trainer
@pytest.mark.parametrize("in_evals", [False, True])
@pytest.mark.parametrize(
    ("objective", "value"),
    [
        ("reg:logistic", 1.5),
        ("reg:squaredlogerror", -2),
        ("reg:gamma", 0),
        ("reg:tweedie", -1),
        ("count:poisson", -1),
    ],
)
def test_labels_outside_the_domain(train, objective, value, in_evals):
    good = np.full(50, 0.5)
    bad = spoiled(good, value)
    with pytest.raises(DataError, match="row 7"):
        train(X, good if in_evals else bad, evals=[(X, bad)] * in_evals, objective=objective)


@every_trainer
@pytest.mark.parametrize(
    "loss", [{"objective": "binary:logistic"}, {"objective": "multi:softprob"}]
)
def test_a_class_that_only_an_evaluation_set_has(train, loss):
    y, count = (Y > 0).astype(int), {"num_class": 2} if "multi" in loss["objective"] else {}
    with pytest.raises(DataError, match="row 7"):
        train(X, y, evals=[(X, spoiled(y, 2))], **loss, **count)


@pytest.mark.parametrize("y", [np.linspace(0, 1, 500), np.arange(500) * 1000])
def test_a_quantity_given_to_a_classifier(y):
    with pytest.raises(DataError, match="use a regressor"):
        hornbeam.XGBClassifier().fit(np.ones((500, 1)), y)


@pytest.mark.parametrize("predict", PREDICTORS.values(), ids=PREDICTORS)
@pytest.mark.parametrize(
    ("given", "message"),
    [
        (FRAME.drop(columns="size"), "'size'"),
        (FRAME.rename(columns={"size": "Size"}), "'size'"),
        (FRAME.assign(size="large"), "column 'size'"),
        (X[:, :2], "2 features"),
        (np.c_[X, X], "6 features"),
        (sparse.csr_array(X[:, :2]), "2 features"),
    ],
)
def test_wrong_columns_at_predict(predict, given, message):
    with pytest.raises(DataError, match=message):
        predict(train_estimator(FRAME, Y), given)


@every_trainer
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_dept": 3}, "max_dept.*max_depth"),
        ({"objective": "reg:squarederor"}, "reg:squarederror"),
        ({"eval_metric": "rmes", "evals": [(X, Y)]}, "rmes"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"reg_lambda": -1}, "reg_lambda"),
        ({"subsample": 0}, "subsample"),
        ({"max_depth": 2.5}, "max_depth"),
        ({"max_bin": 10**9}, "max_bin"),
        ({"rounds": -1}, "n_estimators|num_boost_round"),
        ({"monotone_constraints": (1, 0, 0, 1)}, "monotone_constraints"),
        ({"interaction_constraints": [[0, 3]]}, "interaction_constraints"),
    ],
)
def test_bad_parameters(train, given, message):
    with pytest.raises(ParameterError, match=message):
        train(X, Y, **given)


@pytest.mark.parametrize("extension", ["hornbeam", "json", "ubj"])
def test_a_classifiers_file_in_a_regressor(extension, tmp_path):
    path = tmp_path / f"model.{extension}"
    hornbeam.XGBClassifier(n_estimators=2).fit(X, Y > 0).save_model(path)
    with pytest.raises(HornbeamError, match="(?i)classifi"):
        hornbeam.XGBRegressor().load_model(path)


def saved(path):
    train_estimator(X.astype(np.float32), Y).save_model(path)
    return path.read_bytes()


def assert_refused(path, content, message=None):
    path.write_bytes(content)
    for holder in (hornbeam.Booster(), hornbeam.XGBRegressor()):
        with pytest.raises(ModelError, match=message):
            holder.load_model(path)


@pytest.mark.parametrize("extension", ["hornbeam", "json", "ubj"])
def test_a_truncated_file(extension, tmp_path):
    path = tmp_path / f"model.{extension}"
    content = saved(path)
    for length in np.linspace(0, len(content.rstrip()) - 1, 25, dtype=int):
        assert_refused(path, content[:length])


def test_an_altered_or_newer_file(tmp_path):
    path = tmp_path / "model.hornbeam"
    content = saved(path)
    for place in [*range(40), *np.linspace(40, len(content) - 1, 40, dtype=int)]:
        assert_refused(path, content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])
    assert_refused(path, content[:8] + struct.pack("<I", 999) + content[12:], "newer")


@pytest.mark.parametrize(
    ("field", "node", "value"),
    [
        ("left_children", 0, 10**6),
        ("right_children", 0, -5),
        ("left_children", 1, 0),
        ("right_children", 1, 1),
        ("split_indices", 0, 3),
        ("split_indices", 0, -1),
    ],
)
def test_a_tree_that_leaves_its_arrays_or_loops(field, node, value, tmp_path):
    path = tmp_path / "model.json"
    document = json.loads(saved(path))
    document["learner"]["attributes"] = {}
    document["learner"]["gradient_booster"]["model"]["trees"][0][field][node] = value
    assert_refused(path, json.dumps(document).encode())
