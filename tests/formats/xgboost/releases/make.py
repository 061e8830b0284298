"""Writes this folder's files for the installed XGBoost: run it once under each release.

`VERSION.zip` holds small models that the release trained on generated rows, in both encodings,
with its own predictions for those rows.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))

rng = np.random.default_rng(0)
rows = np.c_[rng.normal(size=60).round(2), rng.integers(5, size=60)]
signal = rows[:, 0] + rows[:, 1] % 2
rows[rng.random(rows.shape) < 0.1] = np.nan
names = pd.Categorical.from_codes(np.nan_to_num(rows[:, 1], nan=-1).astype(int), list("abcde"))
frame = pd.DataFrame({"x": rows[:, 0], "c": names})
positive, classes, pair = np.exp(signal / 2), np.digitize(signal, [0, 1]), np.c_[signal, -signal]

CASES = {
    "frame": ({}, signal),
    "binary": ({"objective": "binary:logistic", "base_score": 0.2}, signal > 0),
    "logitraw": ({"objective": "binary:logitraw", "base_score": 0.2}, signal > 0),
    "poisson": ({"objective": "count:poisson"}, positive),
    "aft": ({"objective": "survival:aft"}, positive),
    "ranking": ({"objective": "rank:ndcg"}, classes),
    "multiclass": (
        {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2},
        classes,
    ),
    "dart": ({"booster": "dart", "rate_drop": 0.9}, signal),
    "pruned": ({"tree_method": "exact", "gamma": 2, "max_depth": 5}, signal),
    "targets": ({}, pair),
}
if VERSION >= (2, 0):
    CASES["vector"] = ({"multi_strategy": "multi_output_tree"}, pair)
    CASES["quantiles"] = ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, signal)

files, predictions = {}, {}
for name, (params, label) in CASES.items():
    bounds = {"label_lower_bound": label, "label_upper_bound": label} if name == "aft" else {}
    data = xgboost.DMatrix(
        frame if name == "frame" else rows, label, enable_categorical=True, **bounds
    )
    booster = xgboost.train(
        {"tree_method": "hist", "max_depth": 2, "nthread": 1, **params}, data, 3
    )
    files |= {f"{name}.{encoding}": booster.save_raw(encoding) for encoding in ("json", "ubj")}
    predictions[name] = booster.predict(data).round(7).tolist()

estimator = xgboost.XGBClassifier(n_estimators=9, max_depth=2, early_stopping_rounds=2, n_jobs=1)
estimator.fit(rows, classes, eval_set=[(rows, classes[::-1])], verbose=False)
predictions["estimator"] = estimator.predict_proba(rows).round(7).tolist()
with tempfile.TemporaryDirectory() as folder:
    for name in ("estimator.json", "estimator.ubj"):
        estimator.save_model(Path(folder, name))
        files[name] = Path(folder, name).read_bytes()

files["expected.json"] = json.dumps({"rows": rows.tolist(), "predictions": predictions})
path = Path(__file__).with_name(f"{xgboost.__version__}.zip")
with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
    for name, content in files.items():
        archive.writestr(name, content)
