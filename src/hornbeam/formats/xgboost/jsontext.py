"""The document as JSON text."""

import json
from typing import Any

import orjson


def decode(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return json.loads(data)  # slower, but takes the NaN and Infinity that XGBoost may write


def encode(document: Any) -> list[Any]:
    """The file, in one piece. Bytes in the document are text that is already encoded."""

    def as_plain(value: Any) -> Any:
        return value.decode() if isinstance(value, bytes) else value.separate()

    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
    return [orjson.dumps(document, as_plain, options)]
