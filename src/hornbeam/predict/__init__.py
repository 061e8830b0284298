"""Margins and leaves of rows, from a trained model."""

from hornbeam.predict.predictor import Predictor
from hornbeam.predict.tables import add_margins

__all__ = ["Predictor", "add_margins"]
