"""Files that other releases of XGBoost really wrote: see releases/make.py."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hornbeam import formats
from tests.support.model_files import assert_close, assert_same_model, prediction_of


@pytest.mark.parametrize("release", ["1.7.6", "2.0.3", "2.1.4", "3.0.5", "3.1.1", "3.2.0", "3.4.1"])
def test_every_model_predicts_as_it_did(release):
    with zipfile.ZipFile(Path(__file__).parent / "releases" / f"{release}.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    expected = json.loads(files["expected.json"])
    rows = np.array(expected["rows"])
    codes = np.nan_to_num(rows[:, 1], nan=-1).astype(int)
    frame = pd.DataFrame({"x": rows[:, 0], "c": pd.Categorical.from_codes(codes, list("abcde"))})
    assert len(expected["predictions"]) >= 11
    for name, predictions in expected["predictions"].items():
        model = formats.from_bytes(files[f"{name}.json"])
        assert_same_model(formats.from_bytes(files[f"{name}.ubj"]), model)
        assert_close(prediction_of(model, frame if name == "frame" else rows), predictions)
        is_estimator = name == "estimator"
        assert (model.best_round is not None) == (model.classes == (0, 1, 2)) == is_estimator
