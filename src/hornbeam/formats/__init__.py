"""Model files. Saving goes by the file's extension, and loading by its content."""

import json
import os
import re
from pathlib import Path

import numpy as np

from hornbeam.errors import ModelError
from hornbeam.formats import container, own
from hornbeam.formats.atomic import replacing
from hornbeam.formats.xgboost import reading, ubjson
from hornbeam.model import Model
from hornbeam.model.checks import check_model, within_limit

__all__ = ["FORMATS", "MAX_FILE_BYTES", "format_of", "from_bytes", "load", "save", "to_bytes"]

FORMATS = ("hornbeam", "json", "ubj", "onnx")
MAX_FILE_BYTES = 2**34

# What Python raises on meeting a document whose parts are absent or of the wrong kind.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def format_of(path: str | os.PathLike[str]) -> str:
    """The format that a file's extension asks for: Hornbeam's own, unless it names another."""
    extension = Path(path).suffix.lower().removeprefix(".")
    return extension if extension in FORMATS else "hornbeam"


def save(model: Model, path: str | os.PathLike[str]) -> None:
    data = to_bytes(model, format_of(path))
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def load(path: str | os.PathLike[str]) -> Model:
    file = Path(path).expanduser()
    try:
        within_limit(file.stat().st_size, MAX_FILE_BYTES, "bytes")
        return from_bytes(file.read_bytes())
    except ModelError as error:
        raise ModelError(f"cannot load {file}: {error}") from error.__cause__


def to_bytes(model: Model, format: str = "hornbeam") -> bytes:
    if format != "hornbeam":
        raise ModelError(f"cannot write {format!r} yet")
    return own.write(model)


def from_bytes(buffer: bytes | bytearray | memoryview) -> Model:
    """A model that has passed every check, from any format that Hornbeam reads."""
    try:
        with np.errstate(all="ignore"):
            return check_model(_read(bytes(buffer)))
    except ModelError:
        raise
    except _MALFORMED as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(f"the model is damaged: {fault[:300]}") from error


def _read(data: bytes) -> Model:
    if data.startswith(container.MAGIC[:4]):
        return own.read(data)
    if re.match(rb"\{[iUIlL]", data):
        return reading.read(ubjson.decode(data))
    if re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", data):
        return reading.read(json.loads(data))
    raise ModelError("this is not a Hornbeam, XGBoost or LightGBM model")
