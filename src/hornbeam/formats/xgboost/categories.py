"""Category names in the document, which XGBoost has kept since 3.1."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.model.checks import check_runs


def read_names(entry: Mapping[str, Any]) -> tuple[Any, ...]:
    values = np.asarray(entry["values"])
    if "offsets" not in entry:
        return tuple(values.tolist())
    if not len(offsets := np.asarray(entry["offsets"], np.int64)):
        return ()
    check_runs(offsets, len(offsets) - 1, len(values), 0, "category names")
    text = values.astype(np.uint8).tobytes()
    return tuple(text[start:stop].decode() for start, stop in itertools.pairwise(offsets.tolist()))
