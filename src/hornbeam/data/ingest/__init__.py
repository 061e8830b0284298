"""The one path by which features come in, whatever holds them."""

from hornbeam.data.ingest.columns import Coded
from hornbeam.data.ingest.reading import conform, infer
from hornbeam.data.ingest.recoding import narrow, recode

__all__ = ["Coded", "conform", "infer", "narrow", "recode"]
