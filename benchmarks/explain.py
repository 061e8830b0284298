"""SHAP values beside the peers, on the same trees: python benchmarks/explain.py [TREESxDEPTH ...]

Hornbeam's times include reading the rows and building its plan; the peers' models and matrices are
made beforehand. A ratio is the peer's time over Hornbeam's. Woodelf (`woodelf-explainer`) and
oneDAL (`scikit-learn-intelex`) take part if they are installed. A job that takes more than two
seconds runs once.
"""

import importlib.util
import tracemalloc
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import xgboost

from hornbeam.data.ingest import conform
from hornbeam.explain.shapley import Explainer
from hornbeam.formats import from_bytes

WORKLOADS = ["100x6", "100x10", "1000x6", "1000x10"]
PEERS = ["xgboost", "hessboost", "daal4py", "woodelf"]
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


def peer(name, booster, X, option="pred_contribs"):
    """A function that gives the peer's values for these rows."""
    library = importlib.import_module(name)
    if name == "woodelf":
        frame = pd.DataFrame(X, columns=[f"f{feature}" for feature in range(FEATURES)])
        return lambda: library.WoodelfExplainer(booster).shap_values(frame, verbose=False)
    if name == "daal4py":
        converted = library.mb.convert_model(booster)
        return lambda: converted.predict(X, **{option: True})
    copy, matrix = library.Booster(model_file=booster.save_raw("json")), library.DMatrix(X)
    return lambda: copy.predict(matrix, **{option: True})


def compare(name, jobs, repeats):
    """Hornbeam's time, each peer's ratio, and the largest difference from XGBoost."""
    best = harness.interleaved(jobs, 1)
    quick = {job: jobs[job] for job, timing in best.items() if timing.seconds < 2}
    for job, timing in harness.interleaved(quick, repeats - 1).items():
        best[job] = min(best[job], timing, key=lambda timing: timing.seconds)
    ours = best.pop("hornbeam")
    row = {"model": name, "hornbeam_s": ours.seconds}
    row |= {job: timing.seconds / ours.seconds for job, timing in best.items()}
    if "xgboost" in best:
        row["difference"] = np.abs(ours.result[:, 0] - best["xgboost"].result).max()
    return row


def working_megabytes(job):
    tracemalloc.start()
    result = job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return (peak - result.nbytes) / 1e6


def measure(name, booster, X, options):
    model = from_bytes(booster.save_raw())
    peers = [name for name in options.peers if importlib.util.find_spec(name)]
    reference = [name for name in peers if name == "xgboost"]
    kept = Explainer(model)

    def ours(method, rows, explainer=None, **how):
        def job(rows=rows):
            table = conform(rows, model.schema)
            return getattr(explainer or Explainer(model), method)(table, **how)

        job(rows[:1])  # loads the compiled kernels
        return {"hornbeam": job}

    rows, few, one = X[: options.rows], X[: options.interaction_rows], X[:1]
    values = ours("contributions", rows) | {p: peer(p, booster, rows) for p in peers}
    pairs = ours("interactions", few)
    pairs |= {p: peer(p, booster, few, "pred_interactions") for p in reference}
    single = {p: peer(p, booster, one) for p in peers if p != "woodelf"}
    background = ours("contributions", few, background=conform(X[-100:], model.schema))
    return {
        f"SHAP values, {len(rows):,} rows": compare(name, values, options.repeats)
        | {"working_MB": working_megabytes(ours("contributions", rows[:1000])["hornbeam"])},
        f"Interactions, {len(few):,} rows": compare(name, pairs, options.repeats),
        "One row, plan kept": compare(name, ours("contributions", one, kept) | single, 15),
        "One row, plan built anew": compare(name, ours("contributions", one) | single, 15),
        f"Against 100 background rows, {len(few):,} rows": compare(name, background, 1),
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
    results = [
        measure(name, trained(name, X, y, options.cache), unseen, options)
        for name in options.workloads
    ]
    for title in results[0]:
        harness.show(title, [result[title] for result in results])


if __name__ == "__main__":
    main()
