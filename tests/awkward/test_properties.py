"""Seeded mixes of shapes, types, layouts and parameters. Run these with NUMBA_BOUNDSCHECK=1 too."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.support.faces import agreed_margins, train_estimator
from tests.support.frames import LAYOUTS, NUMBER_DTYPES

# Around the widths of vectors, blocks and bins.
ROWS = [1, 2, 3, 15, 16, 17, 63, 65, 255, 257, 1025, 4097]
WIDTHS = [1, 2, 3, 7, 8, 9, 17, 33, 70]
CHOICES = {
    "max_depth": [1, 2, 3, 9, 14],
    "max_bin": [2, 3, 16, 255, 257, 2000],
    "max_leaves": [1, 2, 5, 40],
    "grow_policy": ["lossguide"],
    "tree_method": ["approx", "exact"],
    "learning_rate": [0, 0.01, 1],
    "gamma": [0.1, 1e9],
    "reg_lambda": [0, 100],
    "reg_alpha": [0.5],
    "min_child_weight": [0, 20],
    "min_child_samples": [1, 5],
    "max_delta_step": [0.1],
    "subsample": [0.01, 0.6],
    "colsample_bytree": [0.01, 0.6],
    "colsample_bylevel": [0.5],
    "colsample_bynode": [0.5],
    "num_parallel_tree": [3],
    "max_cat_to_onehot": [1, 1000],
    "max_cat_threshold": [1, 3],
    "rate_drop": [0.5],
}


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_column(rng, rows):
    makers = [
        lambda: rng.normal(size=rows) * 10.0 ** rng.integers(-30, 30),
        lambda: rng.integers(0, pick(rng, [1, 2, 5, 300]), rows).astype(float),
        lambda: rng.normal(size=rows) * (rng.random(rows) < 0.05),
        lambda: rng.choice([-np.inf, -1, -0.0, 0, 1, np.inf], rows),
    ]
    gaps = rng.random(rows) < pick(rng, [0, 0, 0.2, 0.95, 1])
    return np.where(gaps, np.nan, pick(rng, makers)())


def draw_task(rng, rows):
    y = rng.normal(size=rows)
    tasks = [
        (y, {}),
        (np.c_[y, y**2], {}),
        (y, {"objective": "reg:absoluteerror"}),
        (y**2 + 0.1, {"objective": "count:poisson"}),
    ]
    if rows >= 3:
        tasks.append((rng.permutation(rows) % 2, {"objective": "binary:logistic"}))
        tasks.append((rng.permutation(rows) % 3, {"objective": "multi:softprob"}))
    y, options = pick(rng, tasks)
    options |= {name: pick(rng, values) for name, values in CHOICES.items() if rng.random() < 0.2}
    if rng.random() < 0.4:
        options["weight"] = np.r_[1, rng.choice([0, 1e-3, 1, 50], rows - 1)]
    return y, options | {"rounds": 3}


@pytest.mark.parametrize("seed", range(150))
def test_threads_sparsity_and_faces_change_nothing(seed):
    rng = np.random.default_rng(seed)
    rows, width = pick(rng, ROWS), pick(rng, WIDTHS)
    X = np.column_stack([draw_column(rng, rows) for _ in range(width)])
    y, options = draw_task(rng, rows)
    if rng.random() < 0.4 and options.get("tree_method") != "exact":
        options["feature_types"] = rng.choice(["c", "q", "q"], width).tolist()
    new = np.vstack([rng.permuted(X[:40], axis=0), rng.normal(size=(3, width))])
    model = train_estimator(X, y, n_jobs=1, **options)
    expected = agreed_margins(model, new)
    assert np.isfinite(expected).all()
    twins = {
        "threads": train_estimator(X, y, n_jobs=3, **options),
        "sparse": train_estimator(sparse.csr_array(X), y, **options),
        "pickled": pickle.loads(pickle.dumps(model)),
    }
    for name, twin in twins.items():
        assert_array_equal(twin.predict(new, output_margin=True), expected, f"{name}: {options}")
    assert_array_equal(agreed_margins(model, sparse.csr_array(new)), expected)


@pytest.mark.parametrize("seed", range(100))
def test_type_and_layout_change_nothing(seed):
    rng = np.random.default_rng(1000 + seed)
    rows, width = pick(rng, ROWS), pick(rng, WIDTHS)
    X = (rng.random((rows, width)) * 120).astype(pick(rng, NUMBER_DTYPES))
    y, options = draw_task(rng, rows)
    options["missing"] = pick(rng, [np.nan, 0, 7])
    given, plain = pick(rng, list(LAYOUTS.values()))(X), X.astype(float)
    expected = train_estimator(plain, y, **options).predict(plain[:100], output_margin=True)
    assert_array_equal(agreed_margins(train_estimator(given, y, **options), given[:100]), expected)
