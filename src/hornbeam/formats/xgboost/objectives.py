"""An objective's block in the document, and its `base_score`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.checks import require
from hornbeam.params import SETTINGS

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOG = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_UNSET_PAIRS = str(2**32 - 1)


def read_settings(block: Mapping[str, Any]) -> dict[str, Any]:
    name = block["name"]
    settings = {"objective": "reg:squarederror" if name == "reg:linear" else name}
    for group in block.values():
        if isinstance(group, Mapping):
            settings |= {key: text for key, text in group.items() if key in SETTINGS}
    if settings.get("lambdarank_num_pair_per_sample") == _UNSET_PAIRS:
        del settings["lambdarank_num_pair_per_sample"]
    return settings


def read_scores(text: str, outputs: int) -> NDArray[np.float32]:
    scores = np.array(json.loads(text), np.float32).reshape(-1)
    require(len(scores) in (1, outputs), f"it has {len(scores)} base scores for {outputs} outputs")
    return np.broadcast_to(scores, outputs)


def intercept_of(scores: NDArray[np.float32], objective: str) -> NDArray[np.float64]:
    wide = scores.astype(np.float64)
    if objective in _LOGISTIC:
        wide = wide.clip(1e-6, 1 - 1e-6)
        return np.log(wide / (1 - wide))
    return np.log(wide) if objective in _LOG else wide
