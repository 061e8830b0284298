"""A trained model, as plain data."""

from hornbeam.model.forest import Forest
from hornbeam.model.model import Model

__all__ = ["Forest", "Model"]
