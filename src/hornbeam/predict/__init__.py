"""Margins and leaves of rows, from a trained model."""

from hornbeam.predict.predictor import Predictor, add_margins

__all__ = ["Predictor", "add_margins"]
