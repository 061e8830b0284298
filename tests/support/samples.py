"""Small data sets for the tests of the public interface."""

import numpy as np
import pandas as pd


def regression(rows=300, seed=0):
    """Few distinct values, so that XGBoost and Hornbeam draw the same cuts."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 12, (rows, 4)).astype(np.float64)
    y = X[:, 0] - 2 * (X[:, 1] > 5) + X[:, 2] * (X[:, 3] > 3) / 4 + rng.normal(size=rows)
    return X, y


def classification(rows=300, classes=2, seed=0):
    X, y = regression(rows, seed)
    return X, np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))


def mixed_frame(rows=300, seed=0):
    X, y = regression(rows, seed)
    rng = np.random.default_rng(seed + 1)
    colour = rng.choice(["red", "green", "blue", "mauve", "ochre"], rows)
    gaps = np.where(rng.random(rows) < 0.1, np.nan, X[:, 1])
    frame = pd.DataFrame({"size": X[:, 0], "age [y]": gaps, "colour": colour})
    return frame, y + 4 * np.isin(colour, ["red", "blue"])


def ranking(queries=30, seed=0):
    X, y = classification(queries * 10, 4, seed)
    return X, y, np.repeat(np.arange(queries), 10)
