"""hornbeam.ensemble against scikit-learn, whose forests get every core too.

speed     fit and predict on 100,000 rows of 20 features
forests   the forests' scores on five real data sets, over several splits and seeds
gaussians test errors on the ten-Gaussian problem of The Elements of Statistical Learning, 10.1
noise     AdaBoost and its relatives when 20% of the training labels are flipped
"""

import functools

import numpy as np
import pandas as pd
import sklearn.ensemble
from harness import arguments, generated, interleaved, labels, real, show
from sklearn.datasets import make_hastie_10_2
from sklearn.tree import DecisionTreeRegressor

from hornbeam import ensemble

ROWS, FEATURES = 100_000, 20
TARGETS = {"GradientBoosting": 20, "AdaBoost": 20, "RandomForest": 5, "ExtraTrees": 5}
NAMES = [family + kind for family in TARGETS for kind in ("Classifier", "Regressor")]
# Each real set's number of classes, or 0 for a quantity.
REAL = {"adult": 2, "higgs_7k": 2, "covertype_50k": 7, "california_housing": 0, "ames_housing": 0}


def both(name, **params):
    """The two libraries' estimators, set alike."""
    if name == "AdaBoostRegressor":  # their defaults differ, so both get scikit-learn's
        params["estimator"] = DecisionTreeRegressor(max_depth=3)
    ours, theirs = (getattr(library, name)(**params) for library in (ensemble, sklearn.ensemble))
    if "n_jobs" in theirs.get_params():
        theirs.set_params(n_jobs=-1)
    return {"hornbeam": ours, "sklearn": theirs}


def speed(options):
    X, signal = generated(2 * ROWS, FEATURES)
    rows = []
    for name in options.estimators:
        y = labels(signal, 2 * name.endswith("Classifier"))
        trees = {"n_estimators": options.trees} if options.trees else {}
        models = both(name, random_state=0, **trees)
        warm = both(name, n_estimators=2)["hornbeam"].fit(X[:ROWS], y[:ROWS])
        warm.predict(X[ROWS:])
        jobs = {k: functools.partial(m.fit, X[:ROWS], y[:ROWS]) for k, m in models.items()}
        fit = interleaved(jobs, options.fit_repeats)
        jobs = {k: functools.partial(m.predict, X[ROWS:]) for k, m in models.items()}
        predict = interleaved(jobs, options.repeats)
        row = {"estimator": name, "trees": len(models["sklearn"].estimators_)}
        target = TARGETS[name.removesuffix("Classifier").removesuffix("Regressor")]
        for step, times, wanted in (("fit", fit, target), ("predict", predict, 3)):
            ours, theirs = times["hornbeam"].seconds, times["sklearn"].seconds
            row |= {f"{step} s": ours, f"sklearn {step} s": theirs}
            row[f"{step} x (target)"] = f"{theirs / ours:.1f} ({wanted})"
        rows.append(row | {f"{k} score": m.score(X[ROWS:], y[ROWS:]) for k, m in models.items()})
    show(f"{ROWS:,} rows of {FEATURES} features; the score is held-out accuracy or R²", rows)


def forests(options):
    """Both get the same one-hot matrix, so that only the forests differ."""
    rows = []
    for data in options.sets:
        frame, y = real(options.data, data, REAL[data])
        X = pd.get_dummies(frame).astype(np.float32).fillna(-1).to_numpy()
        for family in ("RandomForest", "ExtraTrees"):
            name, scores = family + ("Classifier" if REAL[data] else "Regressor"), []
            for seed in range(options.repeats):
                order = np.random.default_rng(seed).permutation(len(y))
                test, train = np.split(order, [len(y) // 4])
                train = train[: options.rows]
                models = both(name, n_estimators=options.trees or 100, random_state=seed).values()
                scores.append([m.fit(X[train], y[train]).score(X[test], y[test]) for m in models])
            (ours, theirs), spread = np.mean(scores, axis=0), np.std(scores, axis=0, ddof=1)[1]
            row = {"data": data, "rows": len(train), "forest": name, "hornbeam": ours}
            rows.append(row | {"sklearn": theirs, "gap": ours - theirs, "sklearn's sd": spread})
    show(f"Held-out accuracy or R², the mean of {options.repeats} splits", rows)


def gaussians(options):
    X, y = make_hastie_10_2(12_000, random_state=1)
    exponential = {"loss": "exponential", "learning_rate": 1, "max_depth": 1, "n_estimators": 400}
    contests = {
        "one stump (the book: 45.8)": both("AdaBoostClassifier", n_estimators=1),
        "discrete AdaBoost (the book: 5.8)": both("AdaBoostClassifier", n_estimators=400),
        "exponential loss at rate 1": both("GradientBoostingClassifier", **exponential),
        **{name: {"hornbeam": model} for name, model in _relatives(400).items()},
    }
    del contests["AdaBoost"]
    rows = [
        {"method": method}
        | {
            library: 100 * (1 - model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]))
            for library, model in models.items()
        }
        for method, models in contests.items()
    ]
    show("Test error in percent of 400 stumps, on 2,000 training and 10,000 test rows", rows)


def _relatives(trees, depth=1):
    weak = ensemble.DecisionTreeClassifier(max_depth=depth)
    return {
        "AdaBoost": ensemble.AdaBoostClassifier(weak, n_estimators=trees),
        "MadaBoost": ensemble.MadaBoostClassifier(weak, n_estimators=trees),
        "BrownBoost": ensemble.BrownBoostClassifier(weak, n_estimators=trees),
        "LogitBoost": ensemble.LogitBoostClassifier(
            ensemble.DecisionTreeRegressor(max_depth=depth), n_estimators=trees
        ),
    }


def _long_and_servedio(rows, seed):
    """21 signs whose majority is the label (Long and Servedio, 2010): convex losses fail on it."""
    rng = np.random.default_rng(seed)
    kind, y = rng.integers(0, 4, (rows, 1)), rng.choice([-1, 1], rows)
    first, second = (rng.permuted(np.tile(np.arange(n), (rows, 1)), axis=1) for n in (11, 10))
    agrees = np.where(kind == 1, np.arange(21) < 11, np.hstack([first < 5, second < 6]))
    return np.where(agrees | (kind == 0), 1, -1) * y[:, None], y


def noise(options):
    problems = {
        "ten Gaussians, stumps": (lambda seed: make_hastie_10_2(12_000, random_state=seed), 1),
        "ten Gaussians, depth 3": (lambda seed: make_hastie_10_2(12_000, random_state=seed), 3),
        "Long and Servedio, stumps": (functools.partial(_long_and_servedio, 12_000), 1),
    }
    rows = []
    for problem, (make, depth) in problems.items():
        for flipped in (0.0, 0.2):
            errors = []
            for seed in range(options.repeats):
                X, y = make(seed)
                is_flipped = np.random.default_rng(seed + 100).random(2000) < flipped
                noisy = np.where(is_flipped, -y[:2000], y[:2000])
                errors.append(
                    {
                        name: 100 * (1 - model.fit(X[:2000], noisy).score(X[2000:], y[2000:]))
                        for name, model in _relatives(400, depth).items()
                    }
                )
            rows.append({"problem": problem, "flipped": flipped, **pd.DataFrame(errors).mean()})
    show(f"Test error in percent on clean labels: 400 trees, mean of {options.repeats} draws", rows)


def main():
    workloads = {work.__name__: work for work in (speed, forests, gaussians, noise)}
    parser = arguments(__doc__, workloads)
    parser.add_argument("--estimators", nargs="+", default=NAMES, choices=NAMES, help="for speed")
    parser.add_argument("--fit-repeats", type=int, default=1, help="for speed")
    parser.add_argument("--trees", type=int, help="in place of each estimator's default")
    parser.add_argument("--sets", nargs="+", default=list(REAL), choices=REAL, help="for forests")
    parser.add_argument("--rows", type=int, help="for forests: the most training rows")
    options = parser.parse_args()
    for name in options.workloads:
        workloads[name](options)


if __name__ == "__main__":
    main()
