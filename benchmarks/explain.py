"""SHAP values beside the peers, on the same trees: python benchmarks/explain.py [TREESxDEPTH ...]

Each time starts from a newly loaded model and a NumPy array, so it includes the library's set-up;
only "later calls" reuses a model. A ratio is the peer's time over Hornbeam's. Woodelf
(`woodelf-explainer`) and oneDAL (`scikit-learn-intelex`) take part if they are installed. A job
that takes more than two seconds runs once.
"""

import functools
import importlib.util
import statistics
import timeit
import tracemalloc
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import xgboost

import hornbeam

WORKLOADS = ["100x6", "100x10", "1000x6", "1000x10"]
PEERS = ["xgboost", "hessboost", "daal4py", "woodelf"]
VALUES, INTERACTIONS = "pred_contribs", "pred_interactions"
TRAINING_ROWS, FEATURES = 100_000, 28


def trained(name, X, y, cache):
    trees, depth = map(int, name.split("x"))
    path = cache and cache / f"explain-{name}.ubj"
    if path and path.exists():
        return xgboost.Booster(model_file=path)
    settings = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.1}
    booster = xgboost.train(settings, xgboost.QuantileDMatrix(X, y), trees)
    if path:
        cache.mkdir(parents=True, exist_ok=True)
        booster.save_model(path)
    return booster


def loaded(library, saved):
    """A function of rows and an option of `predict`, on a copy of the model that is yet unused."""
    module = importlib.import_module(library)
    if library == "woodelf":
        booster = xgboost.Booster(model_file=saved)
        return lambda X, _: module.WoodelfExplainer(booster).shap_values(framed(X), verbose=False)
    if library == "daal4py":
        converted = module.mb.convert_model(xgboost.Booster(model_file=saved))
        return lambda X, option: converted.predict(X, **{option: True})
    booster = module.Booster(model_file=saved)
    return lambda X, option: booster.predict(module.DMatrix(X), **{option: True})


def framed(X):
    return pd.DataFrame(X, columns=[f"f{feature}" for feature in range(FEATURES)])


def first_calls(libraries, saved, X, option, repeats):
    best = {}
    for _ in range(repeats):
        quick = [name for name in libraries if name not in best or best[name].seconds < 2]
        jobs = {name: functools.partial(loaded(name, saved), X, option) for name in quick}
        for name, timing in harness.interleaved(jobs, 1).items():
            best[name] = min(best.get(name, timing), timing, key=lambda timing: timing.seconds)
    return best


def later_calls(libraries, saved, X, calls=20):
    explainers, best = {name: loaded(name, saved) for name in libraries}, {}
    for name, explain in explainers.items():
        times = timeit.repeat(functools.partial(explain, X, VALUES), number=1, repeat=calls)
        best[name] = harness.Timing(statistics.median(times), explain(X, VALUES))
    return best


def against_background(libraries, saved, X, background):
    ours = hornbeam.Booster(model_file=saved)
    hornbeam.shap_values(ours, X[:1], background=background[:1])  # loads the compiled kernels
    jobs = {"hornbeam": lambda: hornbeam.shap_values(ours, X, background=background)}
    if "woodelf" in libraries:
        explainer = importlib.import_module("woodelf").WoodelfExplainer
        theirs, rows, references = xgboost.Booster(model_file=saved), framed(X), framed(background)
        jobs["woodelf"] = lambda: explainer(theirs, references).shap_values(rows, verbose=False)
    return harness.interleaved(jobs, 1)


def summary(timings):
    """Hornbeam's time, each peer's ratio, and the largest difference from the first peer."""
    ours = timings.pop("hornbeam")
    row = {"hornbeam_s": ours.seconds}
    row |= {name: timing.seconds / ours.seconds for name, timing in timings.items()}
    for theirs in list(timings.values())[:1]:
        width = theirs.result.shape[-1]  # Woodelf gives no base value
        row["difference"] = np.abs(ours.result[..., :width] - theirs.result).max()
    return row


def working_megabytes(saved, X):
    """The plan included, and the result left out."""
    explain = loaded("hornbeam", saved)
    tracemalloc.start()
    result = explain(X, VALUES)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6


def measure(saved, X, options):
    libraries = ["hornbeam", *filter(importlib.util.find_spec, options.peers)]
    pair = [name for name in libraries if name in ("hornbeam", "xgboost")]
    servers = [name for name in libraries if name != "woodelf"]
    rows, few, repeats = X[: options.rows], X[: options.interaction_rows], options.repeats
    for option in (VALUES, INTERACTIONS):  # loads the compiled kernels
        loaded("hornbeam", saved)(X[:1], option)
    values = summary(first_calls(libraries, saved, rows, VALUES, repeats))
    values["working_MB"] = working_megabytes(saved, rows)
    interactions = summary(first_calls(pair, saved, few, INTERACTIONS, repeats))
    background = summary(against_background(libraries, saved, few, X[-100:]))
    return {
        f"SHAP values, {len(rows):,} rows": values,
        f"Interactions, {len(few):,} rows": interactions,
        f"Against 100 background rows, {len(few):,} rows": background,
        "One row, first call": summary(first_calls(pair, saved, X[:1], VALUES, repeats)),
        "One row, later calls": summary(later_calls(servers, saved, X[:1])),
    }


def main():
    parser = harness.arguments(__doc__, WORKLOADS)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--interaction-rows", type=int, default=1_000)
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--cache", type=Path, help="folder in which to keep the trained models")
    options = parser.parse_args()
    X, signal = harness.generated(TRAINING_ROWS + 10_000, FEATURES)
    X, unseen, y = X[:TRAINING_ROWS], X[TRAINING_ROWS:], harness.labels(signal, 2)[:TRAINING_ROWS]
    tables = {}
    for name in options.workloads:
        saved = trained(name, X, y, options.cache).save_raw()
        for title, row in measure(saved, unseen, options).items():
            tables.setdefault(title, []).append({"model": name} | row)
    for title, rows in tables.items():
        harness.show(title, rows)


if __name__ == "__main__":
    main()
