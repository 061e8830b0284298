"""`hornbeam train` and `predict` on a CSV file, as whole processes, against pandas plus XGBoost."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import pandas as pd
import polars as pl
from sklearn.metrics import log_loss

PEER_READ = """
import sys, pandas, xgboost
frame = pandas.read_csv(sys.argv[1])
label = frame.pop("target")
for name in frame.select_dtypes(exclude="number"):
    frame[name] = frame[name].astype("category")
"""
PEER_TRAIN = f"""{PEER_READ}
matrix = xgboost.QuantileDMatrix(frame, label, enable_categorical=True)
xgboost.train({{"objective": "binary:logistic"}}, matrix, 100).save_model(sys.argv[2])
"""
PEER_PREDICT = f"""{PEER_READ}
chance = xgboost.Booster(model_file=sys.argv[2]).inplace_predict(frame)
columns = {{"prediction": (chance > 0.5) * 1, "probability_0": 1 - chance, "probability_1": chance}}
pandas.DataFrame(columns).to_csv(sys.argv[3], index=False)
"""


def numbers(rows: int) -> pl.DataFrame:
    X, signal = harness.generated(rows, 28)
    return pl.DataFrame(X).with_columns(target=harness.labels(signal, 2).astype(int))


def mixed(rows: int) -> pl.DataFrame:
    frame, signal = harness.generated_frame(rows, 20)
    return pl.from_pandas(frame).with_columns(target=harness.labels(signal, 2).astype(int))


WORKLOADS = {"numbers": numbers, "mixed": mixed}


def python(*words: object) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(name: str, rows: int, folder: Path, repeats: int) -> list[dict[str, object]]:
    data, ours, theirs = folder / "data.csv", folder / "model.hornbeam", folder / "model.ubj"
    outputs = {"hornbeam": folder / "ours.csv", "xgboost": folder / "theirs.csv"}
    frame = WORKLOADS[name](rows)
    frame.write_csv(data, float_precision=5)
    train = ("-m", "hornbeam", "train", data, "--target", "target", "--out", ours, "--json")
    predict = ("-m", "hornbeam", "predict", ours, data, "--out", outputs["hornbeam"])
    commands = {
        ("train", "hornbeam"): (*train, "--rounds", 100, "--holdout", 0),
        ("train", "xgboost"): ("-c", PEER_TRAIN, data, theirs),
        ("predict", "hornbeam"): predict,
        ("predict", "xgboost"): ("-c", PEER_PREDICT, data, theirs, outputs["xgboost"]),
    }
    jobs = {" ".join(key): functools.partial(python, *words) for key, words in commands.items()}
    assert json.loads(jobs["train hornbeam"]())["training_rows"] == rows  # and compiles
    jobs["predict hornbeam"]()
    timings = harness.interleaved(jobs, repeats)
    losses = {
        f"{library} loss": log_loss(frame["target"], pd.read_csv(path)["probability_1"])
        for library, path in outputs.items()
    }
    results = []
    for command in ("train", "predict"):
        seconds = {f"{library} s": timings[f"{command} {library}"].seconds for library in outputs}
        lead = seconds["xgboost s"] / seconds["hornbeam s"]
        results.append({"file": name, "command": command, **seconds, "times": lead, **losses})
    return results


if __name__ == "__main__":
    parser = harness.arguments(__doc__, WORKLOADS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = [
            result
            for name in arguments.workloads
            for result in measure(name, arguments.rows, Path(folder), arguments.repeats)
        ]
    harness.show(f"{arguments.rows:,} rows, 100 rounds; the loss is on the training rows", table)
