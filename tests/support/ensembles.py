"""Data and a slow stump for the tests of hornbeam.ensemble."""

import numpy as np

from hornbeam import ensemble

KINDS = [getattr(ensemble, name) for name in ensemble.__all__ if name != "load"]


def small(kind, **params):
    return kind(
        random_state=0, **({"n_estimators": 8} if hasattr(kind, "n_estimators") else {}) | params
    )


def tie_free(classes=0, rows=600, seed=0):
    """Training rows, their labels, and new rows. float32 holds the values, as scikit-learn asks."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2 * rows, 5)).astype(np.float32).astype(np.float64)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.3 * rng.normal(size=2 * rows)
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return X[:rows], y[:rows], X[rows:]


def uneven_weights(rows=600):
    return np.random.default_rng(5).uniform(0.5, 2, rows)


def stump(X, response, weight):
    """The predictions of the best weighted least-squares stump, found by trying every one."""
    best, least = None, np.inf
    for column in X.T:
        goes_left = column <= np.sort(column)[:-1, None]
        left = goes_left @ (weight * response) / (goes_left @ weight)
        right = ~goes_left @ (weight * response) / (~goes_left @ weight)
        fits = np.where(goes_left, left[:, None], right[:, None])
        errors = (fits - response) ** 2 @ weight
        if errors.min() < least:
            best, least = fits[errors.argmin()], errors.min()
    return best
