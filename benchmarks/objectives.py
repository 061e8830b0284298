"""Every loss against XGBoost: test scores on real data, convergence at any scale, and fit time.

The workloads are "scales", the real data sets, and the timed losses (or "speed" for them all).
"""

import functools
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
import xgboost
from sklearn import metrics

import hornbeam

LIBRARIES = {"hornbeam": hornbeam, "xgboost": xgboost}


class Problem(NamedTuple):
    params: dict[str, Any]
    features: Any
    columns: dict[str, np.ndarray]  # DMatrix's arguments, by row
    is_test: np.ndarray

    def matrix(self, library: Any, test: bool) -> Any:
        rows = self.is_test == test
        columns = {name: values[rows] for name, values in self.columns.items()}
        return library.DMatrix(self.features[rows], enable_categorical=True, **columns)


def real_problem(name: str, options: Any, seed: int) -> Problem:
    """Each seed holds out another fifth of the rows or queries."""
    source, _, variant = name.partition("/")
    frame = pd.read_parquet(options.data / f"{source}.parquet")
    if source != "mq2008":
        frame = frame.sample(frac=1, random_state=0, ignore_index=True).head(options.rows)
    label, is_test = frame.pop("target").to_numpy(), np.arange(len(frame)) % 5 == seed
    columns = {"label": label}
    if source == "fremtpl2":
        params = {"objective": "count:poisson"}
        columns["base_margin"] = np.log(0.1 * frame.pop("exposure").to_numpy())
    elif source == "mq2008":
        params = {"objective": f"rank:{variant}", "eval_metric": "ndcg@10"}
        columns["qid"] = np.unique(frame.pop("qid"), return_inverse=True)[1]
        columns["label"] = label > 0 if variant == "map" else label
        is_test = columns["qid"] % 5 == seed
    elif source == "flchain":
        params, died = {"objective": f"survival:{variant}"}, frame.pop("event").to_numpy() == 1
        time = label.clip(0.5)  # XGBoost cannot take a time of 0
        columns = {"label_lower_bound": time, "label_upper_bound": np.where(died, time, np.inf)}
        columns = columns if variant == "aft" else {"label": np.where(died, time, -time)}
    elif source == "flights":
        params = {"objective": f"reg:{variant}error"}
        params |= {"quantile_alpha": [0.1, 0.5, 0.9]} if variant == "quantile" else {}
    else:
        params = {"objective": "multi:softprob", "num_class": 10}
    return Problem(params, frame, columns, is_test)


def held_out_score(library: Any, problem: Problem, rounds: int) -> tuple[str, float]:
    """Hornbeam's metric, which the tests hold to XGBoost's, on either library's margins."""
    params = problem.params | {"eta": 0.1}
    booster = library.train(params, problem.matrix(library, False), rounds)
    margin = booster.predict(problem.matrix(library, True), output_margin=True)
    test = problem.matrix(hornbeam, True)
    test.set_base_margin(margin)
    _, metric, value = (
        hornbeam.train(params, test, 0).eval(test, "set").replace("set-", ":").split(":")
    )
    return metric, float(value)


def accuracy(name: str, options: Any) -> dict[str, Any]:
    scores: dict[str, list[float]] = {library: [] for library in LIBRARIES}
    for seed in range(min(options.repeats, 5)):
        problem = real_problem(name, options, seed)
        for library, module in LIBRARIES.items():
            metric, value = held_out_score(module, problem, options.rounds)
            scores[library].append(value)
    gaps = pd.Series(scores["hornbeam"]) - scores["xgboost"]
    means = {library: np.mean(values) for library, values in scores.items()}
    return {"data": name, "metric": metric, **means, "gap": gaps.mean(), "its error": gaps.sem()}


REGRESSIONS = {
    "reg:squarederror": {},
    "reg:squaredlogerror": {},
    "reg:pseudohubererror": {},
    "reg:absoluteerror": {},
    "reg:quantileerror": {"quantile_alpha": 0.5},
    "reg:expectileerror": {"expectile_alpha": 0.5},
    "count:poisson": {},
    "reg:gamma": {},
    "reg:tweedie": {},
}


def scales() -> list[dict[str, Any]]:
    """Held-out R2 after 100 rounds at the defaults."""
    X, signal = harness.generated(4000, 6)
    table = []
    for objective, params in REGRESSIONS.items():
        row: dict[str, Any] = {"objective": objective}
        for scale in (1e-8, 1, 1e3, 1e6):
            y = scale * (1 + harness.labels(2 * signal, 0).astype(float) / 40)
            for name, library in LIBRARIES.items():
                data = library.DMatrix(X[:3000], y[:3000])
                booster = library.train({"objective": objective, "nthread": 1} | params, data, 100)
                predicted = np.nan_to_num(booster.predict(library.DMatrix(X[3000:])))
                row[f"{name[0]} {scale:g}"] = round(metrics.r2_score(y[3000:], predicted), 3)
        table.append(row)
    return table


TIMED = {
    **REGRESSIONS,
    "reg:logistic": {},
    "binary:logistic": {},
    "binary:logitraw": {},
    "binary:hinge": {},
    "multi:softprob": {"num_class": 5},
    "multi:softmax": {"num_class": 5},
    "rank:ndcg": {},
    "rank:map": {},
    "rank:pairwise": {},
    "survival:cox": {},
    "survival:aft": {},
    "binary:logistic+auc": {"eval_metric": "auc"},
    "multi:softprob+auc": {"num_class": 5, "eval_metric": "auc"},
    "rank:ndcg+ndcg": {"eval_metric": "ndcg@10"},
}


def timed_columns(objective: str, signal: np.ndarray) -> dict[str, np.ndarray]:
    family, amount = objective.partition(":")[0], np.exp(harness.labels(signal, 0) / 4)
    if family == "rank":
        grade = (harness.labels(signal, 8) - 3).clip(0, 1 if objective == "rank:map" else 4)
        return {"label": grade, "qid": np.arange(len(signal)) // 50}
    if family in ("binary", "multi") or objective == "reg:logistic":
        return {"label": harness.labels(signal, 5 if family == "multi" else 2)}
    is_censored = np.arange(len(signal)) % 3 == 0
    if objective == "survival:aft":
        return {
            "label_lower_bound": amount,
            "label_upper_bound": np.where(is_censored, np.inf, amount),
        }
    if objective == "survival:cox":
        return {"label": np.where(is_censored, -amount, amount)}
    return {"label": np.floor(amount) if family == "count" else amount}


def speed(name: str, options: Any) -> dict[str, Any]:
    """From arrays to a model. With a metric, a quarter as many rows are scored each round."""
    objective, rows = name.partition("+")[0], options.rows or 100_000
    X, signal = harness.generated(rows + rows // 4, 30)
    columns, params = timed_columns(objective, signal), {"objective": objective} | TIMED[name]

    def fit(library: Any, rounds: int) -> None:
        def matrix(part: slice, **more: Any) -> Any:
            fields = {field: values[part] for field, values in columns.items()}
            return library.QuantileDMatrix(X[part], **fields, **more)

        data = matrix(slice(rows))
        evals = [(matrix(slice(rows, None), ref=data), "test")] if "+" in name else []
        library.train(params, data, rounds, evals=evals, verbose_eval=False)

    fit(hornbeam, 2)  # loads the kernels
    jobs = {key: functools.partial(fit, value, options.rounds) for key, value in LIBRARIES.items()}
    times = {
        key: timing.seconds for key, timing in harness.interleaved(jobs, options.repeats).items()
    }
    return {"objective": name, **times, "ratio": times["xgboost"] / times["hornbeam"]}


REAL = [
    *("fremtpl2", "mq2008/ndcg", "mq2008/map", "mq2008/pairwise", "flchain/cox", "flchain/aft"),
    *("flights/absolute", "flights/quantile", "fashion_mnist"),
]


def main() -> None:
    parser = harness.arguments(__doc__, ["scales", *REAL, *TIMED])
    parser.add_argument("--rows", type=int, help="use only this many rows")
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    chosen = [*options.workloads, *(TIMED if "speed" in options.workloads else ())]
    if "scales" in chosen:
        harness.show("Test R2 by the labels' scale (h: Hornbeam, x: XGBoost)", scales())
    if (real := [name for name in REAL if name in chosen]) and options.data:
        harness.show("Test score at equal settings", [accuracy(name, options) for name in real])
    elif real:
        print("(test scores need the real data sets: give --data)")
    if timed := [name for name in TIMED if name in chosen]:
        harness.show("Fit, in seconds", [speed(name, options) for name in timed])


if __name__ == "__main__":
    main()
