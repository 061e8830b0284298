"""Boosting: one round at a time, from gradients to trees to margins."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """XGBoost keeps `train` and `cv` in a module of this name."""
    if name in ("train", "cv"):
        return getattr(importlib.import_module("hornbeam"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
