"""Test loss at equal settings, averaged over several splits, beside XGBoost's.

100 trees of depth 6 at rate 0.1. The traps are generated data on which fixed-point sums could go
wrong. A ratio above 1 means that Hornbeam's loss is higher.
"""

from typing import Any

import fit
import harness
import numpy as np

REAL = {"adult": 2, "flights": 0, "california_housing": 0, "protein_kdd04": 2, "covertype_50k": 7}
TRAPS = {
    "outlier": 200_000,
    "uneven-weights": 200_000,
    "rare-positives": 1_000_000,
    "20M": 20_000_000,
}


def real_losses(name: str, folder: Any, seed: int) -> list[float]:
    X, X_test, y, y_test = fit.split(*harness.real(folder, name, REAL[name], seed))
    models = [fit.estimator(library, REAL[name], {}) for library in ("hornbeam", "xgboost")]
    predicted = [fit.predictions(model.fit(X, y), X_test, REAL[name]) for model in models]
    return [fit.loss(y_test, values, REAL[name]) for values in predicted]


def trap_losses(name: str, seed: int) -> list[float]:
    rows, classes = TRAPS[name], 0 if name == "outlier" else 2
    X, signal = harness.generated(rows + 500_000, 10, seed)
    y, weight, params = harness.labels(signal, classes, seed), None, {}
    if name == "outlier":
        y[0], params = 1e12, {"n_estimators": 200, "learning_rate": 0.3}
    elif name == "uneven-weights":
        weight = 10 ** np.random.default_rng(seed).uniform(-6, 6, rows)
    elif name == "rare-positives":
        noisy = harness.labels(3 * signal, 0, seed)
        y = (noisy > np.quantile(noisy, 0.999)).astype(np.float32)
    losses = []
    for library in ("hornbeam", "xgboost"):
        model = fit.estimator(library, classes, params).fit(
            X[:rows], y[:rows], sample_weight=weight
        )
        predicted = fit.predictions(model, X[rows:], classes)
        if name == "outlier":  # the few test rows that share its leaf would swamp a mean
            losses.append(np.median(abs(predicted - y[rows:])))
        else:
            losses.append(fit.loss(y[rows:], predicted, classes))
    return losses


def main() -> None:
    parser = harness.arguments(__doc__, [*REAL, *TRAPS])
    parser.set_defaults(repeats=5)
    options, rows = parser.parse_args(), []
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
