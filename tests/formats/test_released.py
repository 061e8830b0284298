"""Files in each released format version must load whole, for ever. Never write them again."""

import dataclasses
import datetime as dt
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hornbeam
from hornbeam import formats
from hornbeam.data.schema import Column, Schema
from hornbeam.formats import container
from hornbeam.model import Model
from hornbeam.params import parse
from tests.support.forests import forest_of
from tests.support.model_files import assert_same_model

FOLDER = Path(__file__).parent / "released"


def classifier():
    """Every kind of column and of stored value, with a round after the best."""
    times = (dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 3), dt.time(4), dt.timedelta(5))
    columns = {
        1: Column("category", ("Ayr", "Cork", "Évry"), unused=("Bath",)),
        2: Column("datetime"),
        3: Column("number", offset=2**60),
        4: Column("category", (True, 2.5, np.inf, decimal.Decimal("0.1"), b"\0", (1, "a"), *times)),
        5: Column("duration"),
        6: Column("number", blank=True),
    }
    first = [
        {"feature": 0, "threshold": 0.1, "left": 1, "gain": 1 / 3, "cover": 0.7, "value": 0.01},
        {"feature": 1, "categories": [0, 2], "left": 3, "gain": 0.2, "cover": 0.3},
        {"feature": 2, "threshold": 1.6e9, "left": 5, "default_left": True, "cover": 0.4},
        *({"value": value, "cover": 0.1} for value in (-0.1, 0.2, 0.3, 0.4)),
    ]
    second = [{"feature": 0, "threshold": -np.inf, "left": 1, "default_left": True}]
    forest = forest_of([first, [*second, {"value": 2.0}, {"value": -1.0}], [{"value": 99.0}]])
    settings = {"objective": "binary:logistic", "eta": 0.1, "rate_drop": 0.5, "eval_metric": "auc"}
    settings |= {"class_weight": {"yes": 2}, "monotone_constraints": {0: 1}}
    return Model(
        schema=Schema(7, ("x", "town", "when", "id", "odd", "wait", "blank"), columns, -999.0),
        forest=dataclasses.replace(forest, tree_weight=np.array([0.5, 0.25, 1.0])),
        intercept=np.array([0.7]),
        params=parse(settings),
        classes=("no", "yes"),
        best_round=1,
        best_score=0.9,
        attributes={"note": "é"},
        history={"valid": {"auc": [0.8, 0.9, np.nan]}},
        finer_than_float32=(3,),
    )


def imported():
    """Vector leaves, and XGBoost's reading of its input."""
    columns = {
        0: Column("category", (10, 20, None), match="name", spare=True),
        1: Column("category", (0, 1), match="code"),
    }
    leaves = [{"value": [0.1, 0.2]}, {"value": [0.3, 0.4]}]
    forest = forest_of([[{"feature": 0, "categories": [1], "left": 1}, *leaves]], leaf_width=2)
    schema = Schema(2, None, columns, absent_is_missing=True)
    return Model(
        schema, forest, np.array([1.0, -1.0]), parse({"multi_strategy": "multi_output_tree"})
    )


FRAME = pd.DataFrame(
    {
        "x": [0.0, 0.0, 0.1, 0.1, -999.0],
        "town": ["Cork", "Évry", "Ayr", "Ayr", "Bath"],
        "when": pd.to_datetime(["2020-01-01"] * 3 + ["2021-01-01", None]),
        "id": 2**60,
        "odd": None,
        "wait": pd.Timedelta(1, "s"),
        "blank": np.nan,
    }
)
CASES = {
    "classifier": (classifier, FRAME, [-0.4, -0.1, 0.0, 0.1, 3.0]),
    "imported": (imported, np.array([[1.0, 0], [7, 0]]), [[1.3, -0.6], [1.1, -0.8]]),
}


@pytest.mark.parametrize("extension", ["hornbeam", "json", "ubj"])
@pytest.mark.parametrize("name", CASES)
def test_version_1(name, extension):
    build, data, margins = CASES[name]
    path = FOLDER / f"{name}-1.{extension}"
    assert_same_model(formats.load(path), build())
    found = hornbeam.Booster(model_file=path).inplace_predict(data, predict_type="margin")
    np.testing.assert_allclose(found, margins, atol=1e-12)


def test_every_version_has_a_file():
    versions = {path.read_bytes()[8] for path in FOLDER.glob("*.hornbeam")}
    assert versions == set(range(1, container.VERSION + 1))
