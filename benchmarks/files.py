"""Saving and loading 1,000 trees, beside XGBoost doing the same in the same format."""

import tempfile
from functools import partial
from pathlib import Path

import harness
import xgboost

import hornbeam
from hornbeam import formats

ROUNDS = 1000
PARAMS = {"max_depth": 6, "learning_rate": 0.02}


def data(workload):
    """Keywords for a DMatrix."""
    make = harness.generated_frame if workload == "frame" else harness.generated
    features, signal = make(5000, 12)
    return {"data": features, "label": harness.labels(signal, 0), "enable_categorical": True}


def compare(ours, theirs, format, folder, repeats):
    """Each library on the model that it trained, and Hornbeam on XGBoost's file too."""
    their_format = "ubj" if format == "hornbeam" else format
    our_file, their_file = folder / f"ours.{format}", folder / f"theirs.{their_format}"
    tasks = {
        "to bytes": (
            partial(formats.to_bytes, ours, format),
            partial(theirs.save_raw, their_format),
        ),
        "save": (partial(formats.save, ours, our_file), partial(theirs.save_model, their_file)),
        "load": (partial(formats.load, our_file), partial(xgboost.Booster, model_file=their_file)),
        "import": (
            partial(formats.load, their_file),
            partial(xgboost.Booster, model_file=their_file),
        ),
    }
    if format == "hornbeam":
        del tasks["import"]
    for task, jobs in tasks.items():
        best = harness.interleaved(dict(zip(("ours", "theirs"), jobs, strict=True)), repeats)
        yield {
            "format": format,
            "task": task,
            "hornbeam ms": best["ours"].seconds * 1e3,
            "xgboost ms": best["theirs"].seconds * 1e3,
            "speed-up": best["theirs"].seconds / best["ours"].seconds,
        }


def main():
    options = harness.arguments(__doc__, ["numbers", "frame"]).parse_args()
    for workload in options.workloads:
        given = data(workload)
        theirs = xgboost.train(PARAMS, xgboost.DMatrix(**given), ROUNDS)
        ours = hornbeam.train(PARAMS, hornbeam.DMatrix(**given), ROUNDS).__hornbeam_model__()
        their_nodes = len(formats.from_bytes(theirs.save_raw()).forest.left)
        with tempfile.TemporaryDirectory() as folder:
            rows = [
                row
                for format in ("hornbeam", "ubj", "json")
                for row in compare(ours, theirs, format, Path(folder), options.repeats)
            ]
        harness.show(f"{workload}: {len(ours.forest.left):,} nodes, XGBoost {their_nodes:,}", rows)


if __name__ == "__main__":
    main()
