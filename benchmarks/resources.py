"""Memory, start-up, a busy machine, sparsity and growth with size. Each figure is a new process's.

Linux only: memory is the rise in the peak resident size.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import numpy as np
from scipy import sparse

START_UP = """
import numpy as np, {library} as xgb
X = np.random.default_rng(0).normal(size=(1000, 20))
xgb.XGBClassifier().fit(X, X[:, 0] * X[:, 1] > 0).predict_proba(X)
"""


def _data(rows: int, features: int, per_row: int, dense: bool) -> tuple[Any, np.ndarray]:
    if not per_row:
        X, signal = harness.generated(rows, features)
        return X, harness.labels(signal, 2)
    rng, stretch = np.random.default_rng(0), features // per_row
    columns = rng.integers(0, stretch, (rows, per_row), np.int32)
    columns += np.arange(per_row, dtype=np.int32) * stretch
    parts = rng.random(rows * per_row, np.float32), columns.ravel(), np.arange(rows + 1) * per_row
    X = sparse.csr_matrix(parts, (rows, features))
    signal = X @ rng.normal(size=features)
    return X.toarray() if dense else X, (signal > 0).astype(np.float32)


def one_fit(
    library: str, rows: int, features: int, per_row: int = 0, dense: bool = False, **params: Any
) -> dict[str, float]:
    X, y = _data(rows, features, per_row, dense)
    xgb, rounds = __import__(library), params.pop("rounds", 100)
    params |= {"objective": "binary:logistic", "eta": 0.1}
    kind = xgb.DMatrix if params.get("tree_method", "hist") != "hist" else xgb.QuantileDMatrix
    xgb.train(params, kind(X[:5000, :50], y[:5000]), 2)
    ctypes.CDLL(None).malloc_trim(0)  # or a fit could hide in memory that was freed before it
    Path("/proc/self/clear_refs").write_text("5")
    before, start = harness.megabytes("VmRSS"), time.perf_counter()
    xgb.train(params, kind(X, y), rounds)
    peak = harness.megabytes("VmHWM")
    return {"seconds": time.perf_counter() - start, "added MB": peak - before, "process MB": peak}


def in_new_process(**case: Any) -> dict[str, Any]:
    code = f"import json, resources; print(json.dumps(resources.one_fit(**{case})))"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True
    )
    return case | json.loads(done.stdout)


def memory(options: Any) -> list[dict[str, Any]]:
    shapes = [(1_000_000, 8), (1_000_000, 17), (1_000_000, 28), (1_000_000, 100), (5_000_000, 28)]
    return [
        in_new_process(library=library, rows=rows, features=features, rounds=10)
        for rows, features in shapes
        for library in ("hornbeam", "xgboost")
    ]


def start_up(options: Any) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as cache:

        def run(library: str) -> None:
            command = [sys.executable, "-c", START_UP.format(library=library)]
            subprocess.run(command, env=os.environ | {"HORNBEAM_CACHE_DIR": cache}, check=True)

        times = harness.interleaved({"hornbeam, empty cache": lambda: run("hornbeam")}, 1)
        jobs = {name: lambda name=name: run(name) for name in ("hornbeam", "xgboost")}
        times |= harness.interleaved(jobs, options.repeats)
    return [{"process": name, "seconds": timing.seconds} for name, timing in times.items()]


def busy(options: Any) -> list[dict[str, Any]]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            return [
                in_new_process(library=library, rows=rows, features=28)
                for rows in (5_000, 100_000)
                for library in ("hornbeam", "xgboost")
            ]
        finally:
            spinner.kill()


def very_sparse(options: Any) -> list[dict[str, Any]]:
    return [in_new_process(library="hornbeam", rows=10**6, features=10**6, per_row=20)]


def one_percent(options: Any) -> list[dict[str, Any]]:
    shape = {"library": "hornbeam", "rows": 50_000, "features": 2000, "per_row": 20, "rounds": 50}
    return [
        in_new_process(**shape, tree_method=method, dense=dense)
        for method in ("hist", "approx", "exact")
        for dense in (False, True)
    ]


def growth(options: Any) -> list[dict[str, Any]]:
    shapes = [(100_000, 20, 0), (1_000_000, 20, 0), (100_000, 200, 0)]
    shapes += [(50_000, 2000, 10), (500_000, 2000, 10), (50_000, 20_000, 100)]
    return [
        in_new_process(
            library="hornbeam", tree_method=method, rows=n, features=m, per_row=k, rounds=20
        )
        for method in ("hist", "approx", "exact")
        for n, m, k in shapes
    ]


PARTS = {part.__name__: part for part in (memory, start_up, busy, very_sparse, one_percent, growth)}

if __name__ == "__main__":
    chosen = harness.arguments(__doc__, PARTS).parse_args()
    for part_name in chosen.workloads:
        harness.show(part_name, PARTS[part_name](chosen))
