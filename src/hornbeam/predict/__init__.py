"""Margins and leaves of rows, from a trained model."""

from hornbeam.predict.direct import add_margins
from hornbeam.predict.predictor import Predictor

__all__ = ["Predictor", "add_margins"]
