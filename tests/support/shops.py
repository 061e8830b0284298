"""A small frame with every kind of column that features are derived from."""

import numpy as np
import pandas as pd

import hornbeam

DERIVE = {"target_statistics": True, "category_pairs": 4, "calendar_parts": True}


def shops(rows=1500, seed=0):
    """The signal depends on a price, a shop, an item in a town, and the weekend."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    shop, town, item = (rng.integers(0, count, rows) for count in (60, 6, 9))
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 10**8, rows), "s")
    price = rng.normal(size=rows)
    signal = price + fixed.normal(size=60)[shop] + 2 * fixed.normal(size=(6, 9))[town, item]
    frame = pd.DataFrame(
        {
            "shop": pd.Series([f"s{code}" for code in shop]).mask(rng.random(rows) < 0.05),
            "price": price,
            "town": [f"t{code}" for code in town],
            "when": pd.Series(when).mask(rng.random(rows) < 0.05),
            "item": [f"i{code}" for code in item],
        }
    )
    return frame, signal + 2 * (when.day_of_week >= 5) + rng.normal(0, 0.3, rows)


def fit(frame, label, rounds=8, weight=None, start=None, **settings):
    matrix = hornbeam.DMatrix(frame, label, weight=weight)
    return hornbeam.train(DERIVE | {"max_depth": 3} | settings, matrix, rounds, xgb_model=start)
