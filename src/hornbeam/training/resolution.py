"""Which splits need more than float32's resolution: only training knows, and exporting asks."""

import numpy as np

from hornbeam.data.cuts import Cuts
from hornbeam.model import Forest

# Where thresholds are many, one chance near-tie says nothing about the feature.
_TELLING_SHARE = 0.1


def finer_than_float32(forest: Forest, cuts: Cuts, splits_at_cuts: bool) -> set[int]:
    """Features that are split between values which float32 cannot tell apart."""
    with np.errstate(over="ignore"):  # the signature narrows them in passing, with no copy
        are_alike = np.equal(cuts.values[1:], cuts.values[:-1], signature="ff->?")
    places = np.flatnonzero(are_alike) + 1
    features, counts = np.unique(
        np.searchsorted(cuts.start, places, "right") - 1, return_counts=True
    )
    if not splits_at_cuts:
        telling = features[counts > _TELLING_SHARE * (cuts.bins[features] - 1)]
        return set(np.intersect1d(telling, forest.feature).tolist())
    return {
        feature
        for feature in features.tolist()
        if np.isin(forest.threshold[forest.feature == feature], cuts.values[places]).any()
    }
