"""Test loss at equal settings, averaged over several splits, beside XGBoost's.

100 trees of depth 6 at rate 0.1. The traps are generated data on which fixed-point sums could go
wrong. A ratio above 1 means that Hornbeam's loss is higher.
"""

from typing import Any

import harness
import numpy as np
from matrix_cases import Case, held_out_loss, load
from matrix_libraries import Hornbeam, XGBoost

SQUARED = "reg:squarederror"
REAL = {
    "adult": Case("adult"),
    "flights": Case("flights", objective=SQUARED),
    "california_housing": Case("california_housing", objective=SQUARED),
    "protein_kdd04": Case("protein_kdd04"),
    "covertype_50k": Case("covertype_50k", objective="multi:softprob", params={"num_class": 7}),
}
TRAPS = {
    "outlier": 200_000,
    "uneven-weights": 200_000,
    "rare-positives": 1_000_000,
    "20M": 20_000_000,
}


def predictions(case: Case, X: Any, y: Any, X_test: Any, weight: Any = None) -> list[np.ndarray]:
    both = [kind(case.objective, case.params, 0, "estimator") for kind in (Hornbeam, XGBoost)]
    return [one.predict(one.fit(X, y, case.rounds, weight, None, None), X_test) for one in both]


def real_losses(name: str, folder: Any, seed: int) -> list[float]:
    X, X_test, y, y_test = load(REAL[name], folder, seed)
    return [
        held_out_loss(REAL[name], y_test, each) for each in predictions(REAL[name], X, y, X_test)
    ]


def trap_losses(name: str, seed: int) -> list[float]:
    rows, case, weight = TRAPS[name], Case(), None
    X, signal = harness.generated(rows + 500_000, 10, seed)
    y = harness.labels(signal, 0 if name == "outlier" else 2, seed)
    if name == "outlier":
        y[0], case = 1e12, Case(objective=SQUARED, params={"learning_rate": 0.3}, rounds=200)
    elif name == "uneven-weights":
        weight = 10 ** np.random.default_rng(seed).uniform(-6, 6, rows)
    elif name == "rare-positives":
        noisy = harness.labels(3 * signal, 0, seed)
        y = (noisy > np.quantile(noisy, 0.999)).astype(np.float32)
    both = predictions(case, X[:rows], y[:rows], X[rows:], weight)
    if name == "outlier":  # the few test rows that share its leaf would swamp a mean
        return [np.median(abs(each - y[rows:])) for each in both]
    return [held_out_loss(case, y[rows:], each) for each in both]


def main() -> None:
    options, rows = harness.arguments(__doc__, [*REAL, *TRAPS], repeats=5).parse_args(), []
    for name in options.workloads:
        seeds = range(1 if name == "20M" else options.repeats)
        runs = np.array(
            [
                real_losses(name, options.data, s) if name in REAL else trap_losses(name, s)
                for s in seeds
            ]
        )
        ours, theirs = runs.mean(axis=0)
        spread = np.std(runs[:, 0] - runs[:, 1]) / theirs / np.sqrt(max(1, len(runs) - 1))
        row = {"data": name, "splits": len(runs), "hornbeam": ours, "xgboost": theirs}
        rows.append(row | {"ratio": ours / theirs, "standard error": spread})
    harness.show("Test loss", rows)


if __name__ == "__main__":
    main()
