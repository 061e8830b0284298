"""Every training parameter, declared once."""

from hornbeam.params.declared import Params
from hornbeam.params.parsing import SETTINGS, canonical_name, parse

__all__ = ["SETTINGS", "Params", "canonical_name", "parse"]
