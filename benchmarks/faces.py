"""The public interface beside XGBoost's: cv, a grid search, one row, and the cost of a round."""

import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any

import xgboost
from harness import arguments, generated, generated_frame, interleaved, labels, show
from sklearn.model_selection import GridSearchCV

import hornbeam
from hornbeam.params import parse
from hornbeam.training.trainer import Trainer

LIBRARIES = {"hornbeam": hornbeam, "xgboost": xgboost}


def race(name: str, job: Callable[[ModuleType], float], repeats: int) -> dict[str, Any]:
    jobs = {label: lambda library=library: job(library) for label, library in LIBRARIES.items()}
    ours, theirs = interleaved(jobs, repeats).values()
    return {
        "workload": name,
        "hornbeam s": ours.seconds,
        "xgboost s": theirs.seconds,
        "speed-up": theirs.seconds / ours.seconds,
        "hornbeam loss": ours.result,
        "xgboost loss": theirs.result,
    }


def cross_validation(rows: int, repeats: int) -> dict[str, Any]:
    X, signal = generated(rows, 28)
    y = labels(signal, 2)

    def job(library: ModuleType, rounds: int = 100) -> float:
        params = {"objective": "binary:logistic", "eta": 0.1}
        table = library.cv(params, library.DMatrix(X, y), rounds, nfold=5)
        return table["test-logloss-mean"].iloc[-1]

    job(hornbeam, 2)  # compiles
    return race(f"cv, 5 folds of {rows:,} x 28", job, repeats)


def grid_search(jobs: int | None, repeats: int) -> dict[str, Any]:
    X, signal = generated(5_000, 28)
    y, grid = labels(signal, 2), {"max_depth": [3, 6], "learning_rate": [0.05, 0.2]}

    def job(library: ModuleType, rounds: int = 100) -> float:
        model = library.XGBClassifier(n_estimators=rounds)
        search = GridSearchCV(model, grid, cv=3, scoring="neg_log_loss", n_jobs=jobs)
        return -search.fit(X, y).best_score_

    for library in LIBRARIES.values():
        job(library, 2)  # compiles, and starts the workers
    return race(f"grid search, 5,000 x 28, n_jobs={jobs}", job, repeats)


def microseconds(call: Callable[[], Any], number: int) -> float:
    call()
    return min(timeit.repeat(call, number=number, repeat=5)) / number * 1e6


def one_row() -> None:
    frame, signal = generated_frame(5_000, 28)
    tables = {"array": generated(5_000, 28)[0], "frame": frame}
    results = []
    for name, X in tables.items():
        row, times = X[:1], {}
        for label, library in LIBRARIES.items():
            model = library.XGBClassifier(enable_categorical=True).fit(X, labels(signal, 2))
            times[f"{label} us"] = microseconds(lambda m=model, x=row: m.predict_proba(x), 100)
        speed_up = times["xgboost us"] / times["hornbeam us"]
        results.append({"predict_proba on one row of": name, **times, "speed-up": speed_up})
    show("One row, 100 trees", results)


def overheads() -> None:
    """What the interface adds to the engines beneath it."""
    X, signal = generated(64, 4)
    matrix, rounds = hornbeam.DMatrix(X, labels(signal, 2)), 2_000
    params = parse({"objective": "binary:logistic", "max_depth": 1, "nthread": 1})
    options = {"early_stopping_rounds": rounds, "verbose_eval": False}

    def bare_rounds() -> None:
        with Trainer(params, matrix.dataset(), [("train", matrix.dataset())]) as trainer:
            for _ in range(rounds):
                trainer.boost()
                trainer.evaluate()

    def whole_rounds() -> None:
        hornbeam.train(params, matrix, rounds, [(matrix, "train")], **options)

    booster, row = hornbeam.train(params, matrix, 100), X[0].astype("float64")
    predictor = booster.serving().predictor
    times = {
        "a round with early stopping": [
            microseconds(each, 1) / rounds for each in (bare_rounds, whole_rounds)
        ],
        "predict_row": [
            microseconds(lambda: predictor.quick_margin(row), 5_000),
            microseconds(lambda: booster.predict_row(row), 5_000),
        ],
    }
    table = [{"call": k, "engine us": a, "added us": b - a} for k, (a, b) in times.items()]
    show("Python's share", table)


def main() -> None:
    races = {
        "cv-small": lambda repeats: cross_validation(5_000, repeats),
        "cv-large": lambda repeats: cross_validation(100_000, repeats),
        "grid": lambda repeats: grid_search(None, repeats),
        "grid-parallel": lambda repeats: grid_search(-1, repeats),
    }
    others = {"one-row": one_row, "overheads": overheads}
    given = arguments(__doc__, [*races, *others]).parse_args()
    if results := [races[name](given.repeats) for name in given.workloads if name in races]:
        show("Whole jobs, 100 rounds", results)
    for name in given.workloads:
        if name in others:
            others[name]()


if __name__ == "__main__":
    main()
