"""Data in batches, and a comparison of Boosters."""

import itertools

import numpy as np
import pandas as pd

import hornbeam as hb
from tests.support.fitting import assert_same_trees, mixed_data


class Batches(hb.DataIter):
    """Gives each dict of `batches`, and counts the passes that reach the end."""

    def __init__(self, batches, cache_prefix=None):
        super().__init__(cache_prefix)
        self.batches, self.at, self.passes = batches, 0, 0

    def reset(self):
        self.at = 0

    def next(self, input_data):
        if self.at == len(self.batches):
            self.passes += 1
            return False
        input_data(**self.batches[self.at])
        self.at += 1
        return True


def split(bounds, **columns):
    """An iterator over the rows between each two bounds."""
    return Batches(
        [
            {name: getattr(values, "iloc", values)[first:stop] for name, values in columns.items()}
            for first, stop in itertools.pairwise(bounds)
        ]
    )


def assorted_frame(rows, seed=0):
    """Columns that early rows say too little about, and a label."""
    X, y = mixed_data(rows, seed)
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    rng, late = np.random.default_rng(seed), np.arange(rows) >= rows // 2
    frame["town"] = np.where(late & (X[:, 4] > 0), "Aix", rng.choice(["Ulm", "Graz", "Bonn"], rows))
    frame["late"] = pd.Series(rng.choice(["x", "y"], rows)).where(late)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, rows), "D")
    return frame, y + (frame["late"] == "x") + (frame["day"].dt.month == 2)


def assert_same_model(one, other):
    one, other = one.__hornbeam_model__(), other.__hornbeam_model__()
    assert one.schema == other.schema
    assert one.classes == other.classes
    assert (one.forest.feature >= 0).any()
    assert_same_trees(one, other)
