"""Whole fits from raw input, and batch prediction, beside the peers.

100 trees at rate 0.1 on every core, through each library's estimator. The loss is on a fifth of
the rows, held out: log loss, or RMSE. Groups: study, frames, learner.
"""

import gzip
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import log_loss, root_mean_squared_error


class Workload(NamedTuple):
    load: Callable[[Any], tuple[Any, np.ndarray]]
    classes: int
    params: dict[str, Any] = {}  # noqa: RUF012
    baseline: str = "xgboost"


def array(rows: int, features: int, classes: int = 2, **params: Any) -> Workload:
    def load(_: Any) -> tuple[Any, np.ndarray]:
        X, signal = harness.generated(rows * 5 // 4, features)
        return X, harness.labels(signal, classes)

    return Workload(load, classes, params)


def frame(rows: int, features: int, classes: int, **params: Any) -> Workload:
    def load(_: Any) -> tuple[Any, np.ndarray]:
        X, signal = harness.generated_frame(rows * 5 // 4, features)
        return X, harness.labels(signal, classes)

    return Workload(load, classes, params)


def real(name: str, classes: int, **params: Any) -> Workload:
    return Workload(lambda folder: harness.real(folder, name, classes), classes, params)


def coded(name: str, positive_above: float, **params: Any) -> Workload:
    """As a float32 array, with codes for categories and -1 for gaps, and a binary label."""

    def load(folder: Any) -> tuple[Any, np.ndarray]:
        X, y = harness.real(folder, name, 2)
        X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
        y = y > (positive_above if folder else 0)
        return np.ascontiguousarray(X.astype("float32").fillna(-1)), y.astype(np.float32)

    return Workload(load, 2, params)


def _text(folder: Any) -> tuple[Any, np.ndarray]:
    if folder is None:
        X = sparse.random_array((11_000, 8_000), density=0.005, format="csr", rng=0)
        return X, (X[:, :400].sum(axis=1) > 1).astype(np.float32)
    with gzip.open(folder / "reuters_moneyfx.svm.gz") as file:
        X, y = load_svmlight_file(file)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], (y[order] > 0).astype(np.float32)


_BEST_FIRST = {"grow_policy": "lossguide", "max_leaves": 255, "max_depth": 0}
GROUPS = {
    "study": {
        "5kx28": array(5_000, 28),
        "100kx28": array(100_000, 28),
        "1Mx28": array(1_000_000, 28),
        "100kx28-deep": array(100_000, 28, max_depth=8),
        "50kx500": array(50_000, 500),
        "adult-coded": coded("adult", 0),
        "flights-coded": coded("flights", 15),
        "protein": coded("protein_kdd04", 0),
    },
    "frames": {
        "5k-regression": frame(5_000, 20, 0),
        "5k-5-classes": frame(5_000, 20, 5),
        "200k-regression": frame(200_000, 30, 0),
        "50k-5-classes": frame(50_000, 20, 5),
        "adult": real("adult", 2),
        "california": real("california_housing", 0),
        "flights": real("flights", 0),
    },
    "learner": {
        "exact": array(50_000, 28, tree_method="exact"),
        "exact-protein": coded("protein_kdd04", 0, tree_method="exact"),
        "approx": array(100_000, 28, tree_method="approx"),
        "approx-regression": array(100_000, 28, 0, tree_method="approx"),
        "reuters": Workload(_text, 2),
        "kddcup99": real("kddcup99", 5),
        "covertype": real("covertype_50k", 7),
        "flights-depth-12": real("flights", 0, max_depth=12),
        "255-leaves": array(100_000, 28, **_BEST_FIRST)._replace(baseline="lightgbm"),
        "255-leaves-flights": coded("flights", 15, **_BEST_FIRST)._replace(baseline="lightgbm"),
        "sampled": array(100_000, 56, subsample=0.5, colsample_bytree=0.5),
        "monotone": array(100_000, 28, monotone_constraints=(1, -1, 1), reg_alpha=1),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}


def estimator(library: str, classes: int, params: dict[str, Any]) -> Any:
    params = {"n_estimators": 100, "learning_rate": 0.1, "max_depth": 6} | params
    if library == "lightgbm":
        import lightgbm

        return (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(
            **{name: params[name] for name in ("n_estimators", "learning_rate", "max_depth")},
            num_leaves=params.get("max_leaves") or 2 ** params["max_depth"],
            min_child_samples=1,
            min_child_weight=1,
            reg_lambda=1,
            verbose=-1,
        )
    module = __import__(library)
    return (module.XGBClassifier if classes else module.XGBRegressor)(**params)


def predictions(model: Any, X: Any, classes: int) -> np.ndarray:
    return model.predict_proba(X) if classes else model.predict(X)


def loss(y: np.ndarray, predicted: np.ndarray, classes: int) -> float:
    with warnings.catch_warnings(action="ignore"):  # float32 probabilities do not sum to 1 exactly
        if classes:
            return log_loss(y, predicted, labels=range(classes))
    return root_mean_squared_error(y, predicted)


def split(X: Any, y: np.ndarray) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    rows, indexed = len(y) * 4 // 5, X.iloc if isinstance(X, pd.DataFrame) else X
    return indexed[:rows], indexed[rows:], y[:rows], y[rows:]


def measure(name: str, options: Any) -> dict[str, Any]:
    load, classes, params, baseline = WORKLOADS[name]
    X, X_test, y, y_test = split(*load(options.data))
    params = params | {"n_estimators": options.trees}
    libraries = dict.fromkeys(["hornbeam", baseline, *options.peers])
    models = {library: estimator(library, classes, params) for library in libraries}
    estimator("hornbeam", classes, params | {"n_estimators": 2}).fit(X, y)  # loads the kernels
    fits = harness.interleaved(
        {k: lambda m=m: m.fit(X, y) for k, m in models.items()}, options.repeats
    )
    jobs = {k: lambda m=m: predictions(m, X_test, classes) for k, m in models.items()}
    predicted = harness.interleaved(jobs, options.repeats + 2)
    ours = {"workload": name, "fit s": fits["hornbeam"].seconds}
    row = ours | {"loss": loss(y_test, predicted["hornbeam"].result, classes)}
    for library in list(libraries)[1:]:
        label = "peer" if library == baseline else library
        row[f"{label} loss"] = loss(y_test, predicted[library].result, classes)
        row[f"{label} fit x"] = fits[library].seconds / fits["hornbeam"].seconds
        row[f"{label} predict x"] = predicted[library].seconds / predicted["hornbeam"].seconds
    return row | {"peer": baseline}


def main() -> None:
    parser = harness.arguments(__doc__, GROUPS)
    parser.add_argument("--peers", nargs="*", default=[], choices=["xgboost", "lightgbm"])
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    names = [name for given in options.workloads for name in GROUPS.get(given, [given])]
    rows = [measure(name, options) for name in names]
    harness.show("Peer's time / Hornbeam's", rows)
    for column in (column for column in rows[0] if column.endswith(" x")):
        ratios = [row[column] for row in rows if column in row]
        print(f"geometric mean of {column}: {harness.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
