"""Prediction beside XGBoost, hessboost, ONNX Runtime and oneDAL, all on the same trees.

XGBoost trains each model and every other engine imports it. Each call goes from raw input to
probabilities on all cores. A ratio is the peer's time over Hornbeam's; `error` is Hornbeam's
largest difference from XGBoost. A peer that is not installed is left out.
"""

import argparse
import functools
import importlib.util
import itertools
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

import hornbeam

TRAINING_ROWS = 50_000
ROWS = TRAINING_ROWS + 20_480  # fixed, so that a kept model suits any batch size
Calls = dict[str, Callable[[], Any]]


def dense(features: int, folder: Path | None) -> tuple[Any, np.ndarray]:
    X, signal = harness.generated(ROWS, features)
    return X, harness.labels(signal, 2)


def frame(classes: int, levels: int, folder: Path | None) -> tuple[Any, np.ndarray]:
    """Gaps, integers and categories, with two more columns of `levels` categories if asked."""
    X, signal = harness.generated_frame(ROWS, 20)
    rng = np.random.default_rng(0)
    for name in ("shop", "product") if levels else ():
        codes = rng.integers(levels, size=len(X))
        X[name] = pd.Categorical.from_codes(codes, [f"{name} {code}" for code in range(levels)])
        signal = signal + rng.normal(size=levels)[codes] / 2
    return X, harness.labels(signal, classes)


def scattered(width: int, folder: Path | None) -> tuple[Any, np.ndarray]:
    """20 entries a row, in columns whose popularity falls off as words' does."""
    rng, rows = np.random.default_rng(0), ROWS
    columns = (width ** rng.random(20 * rows)).astype(np.int32) - 1
    values = rng.random(20 * rows, np.float32) + 0.5
    X = sparse.csr_matrix((values, columns, np.arange(0, 20 * rows + 1, 20)), (rows, width))
    X.sum_duplicates()
    signal = X @ rng.normal(size=width)
    return X, harness.labels(signal / signal.std(), 2)


def real(name: str, above: float, folder: Path | None) -> tuple[Any, np.ndarray]:
    """As a float32 matrix, so that every peer can take it."""
    X, y = harness.real(folder, name, 2)
    X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    return np.ascontiguousarray(X.astype("float32")), y > (above if folder else 0)


# Each workload's data, trees and depth.
WORKLOADS: dict[str, tuple[Callable[..., Any], int, int]] = {
    **{
        f"{trees}x{depth}": (functools.partial(dense, 28), trees, depth)
        for trees, depth in [(100, 6), (100, 10), (1000, 6), (1000, 10), (100, 8)]
    },
    "500-columns": (functools.partial(dense, 500), 100, 6),
    "adult": (functools.partial(real, "adult", 0), 100, 6),
    "flights": (functools.partial(real, "flights", 15), 100, 6),
    "protein": (functools.partial(real, "protein_kdd04", 0), 100, 6),
    "frame": (functools.partial(frame, 2, 0), 100, 6),
    "frame-5-classes": (functools.partial(frame, 5, 0), 100, 6),
    "3000-levels": (functools.partial(frame, 2, 3000), 100, 6),
    "sparse-10k": (functools.partial(scattered, 10_000), 100, 6),
    "sparse-1M": (functools.partial(scattered, 1_000_000), 100, 6),
    "deep-forest": (functools.partial(dense, 28), 10, 40),
}


def prepare(name: str, options: argparse.Namespace) -> tuple[Path, Any]:
    """The workload's model file, and the rows to predict: they repeat if there are too few."""
    make, trees, depth = WORKLOADS[name]
    X, y = make(options.data)
    path = options.models / f"{name}.ubj"
    if not path.exists():
        params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1}
        if y.max() > 1:
            params |= {"objective": "multi:softprob", "num_class": int(y.max()) + 1}
        if depth > 10:  # grown until the leaves are pure
            params |= {"min_child_weight": 0, "lambda": 0, "subsample": 0.6, "eta": 0.01}
            params["tree_method"] = "exact"
        data = xgboost.DMatrix(X[:TRAINING_ROWS], y[:TRAINING_ROWS], enable_categorical=True)
        xgboost.train(params, data, trees).save_model(path)
    rows = (TRAINING_ROWS + np.arange(max(options.rows))) % len(y)
    return path, X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def engines(path: Path, X: Any, wanted: list[str]) -> dict[str, Callable[[Any], Any]]:
    booster = xgboost.Booster(model_file=path)
    found = {"hornbeam": hornbeam.Booster(model_file=path).inplace_predict}
    found["xgboost"] = booster.inplace_predict
    for name in wanted if isinstance(X, np.ndarray) else ():
        if importlib.util.find_spec(name):
            found[name] = PEERS[name](path)
    return found


def load_hessboost(path: Path) -> Any:
    import hessboost

    return hessboost.Booster(model_file=path)


def onnx_runtime(path: Path) -> Callable[[Any], Any]:
    import onnxruntime

    from hornbeam import formats

    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(formats.to_bytes(formats.load(path), "onnx"), settings)
    (source,) = session.get_inputs()
    dtype = np.float64 if "double" in source.type else np.float32
    return lambda X: session.run(None, {source.name: X.astype(dtype, copy=False)})


def one_dal(path: Path) -> Callable[[Any], Any]:
    import daal4py

    return daal4py.mb.convert_model(xgboost.Booster(model_file=path)).predict_proba


PEERS = {
    "hessboost": lambda path: load_hessboost(path).predict,
    "onnxruntime": onnx_runtime,
    "daal4py": one_dal,
}


def seconds_per_call(calls: Calls, repeats: int) -> dict[str, float]:
    """In the steady state, which `first_call` complements. Short calls go in runs of 10 ms."""
    counts = {}
    for name, call in calls.items():
        shortest, made = math.inf, 0
        while made < 2 or (made < 100 and made * shortest < 0.2):
            start = time.perf_counter()
            call()
            shortest, made = min(shortest, time.perf_counter() - start), made + 1
        counts[name] = max(1, int(0.01 / shortest))
    runs = {
        name: lambda call=call, count=counts[name]: [call() is None for _ in range(count)]
        for name, call in calls.items()
    }
    timings = harness.interleaved(runs, repeats)
    return {name: timing.seconds / counts[name] for name, timing in timings.items()}


def ratios(seconds: dict[str, float]) -> dict[str, float]:
    ours = seconds.pop("hornbeam")
    return {"microseconds": ours * 1e6} | {name: peer / ours for name, peer in seconds.items()}


def first_call(path: Path, X: Any, repeats: int, peer: str) -> float:
    """The ratio for a model's first prediction, which builds its plans."""
    best = {}
    for name in ("hornbeam", peer):
        make = __import__(name).Booster
        if name == "hessboost":
            calls = [make(path).predict for _ in range(repeats)]
        else:
            calls = [make(model_file=path).inplace_predict for _ in range(repeats)]
        jobs = {"first": lambda calls=calls: calls.pop()(X)}
        best[name] = harness.interleaved(jobs, repeats)["first"].seconds
    return best[peer] / best["hornbeam"]


def batches(name: str, path: Path, X: Any, options: argparse.Namespace) -> list[dict[str, Any]]:
    predictors, results = engines(path, X, options.peers), []
    for rows in options.rows:
        batch = X[:rows]
        calls = {peer: functools.partial(predict, batch) for peer, predict in predictors.items()}
        result = {"workload": name, "rows": rows} | ratios(seconds_per_call(calls, options.repeats))
        for peer in ("xgboost", "hessboost"):
            if options.first and peer in predictors:
                result[f"{peer}, first call"] = first_call(path, batch, options.repeats, peer)
        sample = batch[:2000]
        error = np.abs(predictors["hornbeam"](sample) - predictors["xgboost"](sample)).max()
        results.append(result | {"error": error})
    return results


def single_rows(name: str, path: Path, X: np.ndarray, repeats: int) -> list[dict[str, Any]]:
    """Each call takes another row, so that its path through the trees is not already in cache."""

    def over(rows: list[Any], predict: Callable[[Any], Any]) -> Callable[[], Any]:
        upcoming = itertools.cycle(rows)
        return lambda: predict(next(upcoming))

    ours, theirs = hornbeam.XGBClassifier(), xgboost.XGBClassifier()
    ours.load_model(path)
    theirs.load_model(path)
    rows, matrices = list(X[:1000]), list(X[:1000, None])
    frames = [pd.DataFrame(matrix) for matrix in matrices[:100]]
    cases = {
        "predict_proba, array": (matrices, ours.predict_proba, "xgboost", theirs.predict_proba),
        "predict_proba, frame": (frames, ours.predict_proba, "xgboost", theirs.predict_proba),
    }
    if importlib.util.find_spec("hessboost"):
        peer = load_hessboost(path).predict_row
        cases["predict_row"] = (rows, ours.get_booster().predict_row, "hessboost", peer)
    results = []
    for call, (inputs, predict, peer_name, peer) in cases.items():
        calls = {"hornbeam": over(inputs, predict), "ratio": over(inputs, peer)}
        timed = ratios(seconds_per_call(calls, repeats))
        results.append({"workload": name, "call": call, "peer": peer_name} | timed)
    return results


def main() -> None:
    parser = harness.arguments(__doc__, WORKLOADS)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000], help="batch sizes")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--models", type=Path, help="folder that keeps the trained models")
    parser.add_argument("--first", action="store_true", help="also time a model's first call")
    parser.add_argument("--single", action="store_true", help="time the calls for one row instead")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        options.models = options.models or Path(folder)
        options.models.mkdir(exist_ok=True)
        for name in options.workloads:
            path, X = prepare(name, options)
            if not options.single:
                results += batches(name, path, X, options)
            elif isinstance(X, np.ndarray):
                results += single_rows(name, path, X, options.repeats)
    harness.show("Hornbeam's time per call, and each peer's as a multiple of it", results)
    for peer in ("xgboost", *PEERS):
        if found := [result[peer] for result in results if peer in result]:
            print(f"{peer}: geometric mean {harness.geometric_mean(found):.2f} over {len(found)}")


if __name__ == "__main__":
    main()
