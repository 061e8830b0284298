"""The chosen settings, kept with the model."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from hornbeam.errors import ModelError
from hornbeam.model import Model
from hornbeam.tuning.building import Member
from hornbeam.tuning.styles import CHOOSABLE

ATTRIBUTE = "hornbeam_settings"
_ALWAYS_SHOWN = ("learning_rate", "max_depth")


def with_members(model: Model, members: Sequence[Member]) -> Model:
    stored = [
        {
            "name": member.name,
            "weight": member.weight,
            "params": {"n_estimators": int(member.rounds)}
            | {name: getattr(member.params, name) for name in _ALWAYS_SHOWN}
            | {name: value for name, value in member.params.changed().items() if name in CHOOSABLE},
        }
        for member in members
    ]
    return dataclasses.replace(
        model, attributes={**model.attributes, ATTRIBUTE: json.dumps(stored)}
    )


def chosen_settings(model: Model) -> list[dict[str, Any]]:
    """Empty for a model whose settings were not chosen."""
    try:
        return list(json.loads(model.attributes.get(ATTRIBUTE, "[]")))
    except (ValueError, TypeError, RecursionError) as error:
        raise ModelError(f"the model's attribute {ATTRIBUTE!r} is damaged") from error
