import copy
import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pytest

from hornbeam.data.schema import BLANK, Column, Schema
from hornbeam.errors import ModelError

CATEGORIES = (
    *(True, 2**70, 0.1, np.inf, Decimal("1.10"), "é\0\ud800", b"\xff", ("a", (2, None))),
    *(dt.date(1, 1, 1), dt.datetime(2024, 3, 1, 1, 2, 3, 4), dt.time(1, 2), dt.timedelta(-1, 0, 1)),
    *(np.datetime64(1, "ns"), np.timedelta64(-7, "ns")),
)
SCHEMA = Schema(
    5,
    ("a", "[b] <c>", "東京", "", "e"),
    {
        0: Column("category", CATEGORIES, unused=("spare", dt.date(2000, 1, 1))),
        1: Column("category", ("x", None), match="name", spare=True),
        2: Column("datetime", offset=-5),
        3: BLANK,
    },
    -np.inf,
    True,
)
RELEASED = """{"width": 5, "names": ["a", "[b] <c>", "東京", "", "e"], "columns": {
"0": {"kind": "category", "match": "value", "spare": false, "categories": [
  true, 1180591620717411303424, 0.1, {"float": "inf"}, {"decimal": "1.10"}, "é\\u0000\\ud800",
  {"bytes": "ff"}, {"tuple": ["a", {"tuple": [2, null]}]}, {"date": "0001-01-01"},
  {"datetime": "2024-03-01T01:02:03.000004"}, {"time": "01:02:00"}, {"duration": -86399999999},
  {"datetime64": [1, "ns"]}, {"timedelta64": [-7, "ns"]}]},
"1": {"kind": "category", "match": "name", "spare": true, "categories": ["x", null]},
"2": {"kind": "datetime", "offset": -5, "blank": false},
"3": {"kind": "number", "offset": 0, "blank": true}},
"missing": {"float": "-inf"}, "absent_is_missing": true}"""


@pytest.mark.parametrize("schema", [SCHEMA, Schema(3)])
def test_strict_json_loses_nothing(schema):
    loaded = Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))
    assert loaded == schema
    assert repr(loaded) == repr(schema)


def test_the_released_layout_loads():
    assert Schema.from_json(json.loads(RELEASED)) == SCHEMA


def places(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*path, key))


def test_any_damage_is_refused_or_leaves_a_sound_schema():
    refused = 0
    for path in places({"schema": SCHEMA.to_json()}):
        for junk in (None, -1, 10**30, np.nan, "x", "sNaN", [], [[]], {}, {"x": 1}):
            stored = node = {"schema": copy.deepcopy(SCHEMA.to_json())}
            for key in path[:-1]:
                node = node[key]
            node[path[-1] if path else "schema"] = junk
            try:
                loaded = Schema.from_json(stored["schema"])
            except ModelError:
                refused += 1
            else:
                assert Schema.from_json(loaded.to_json()) == loaded
                assert len(loaded.category_counts()) == 5
    assert refused > 300


@pytest.mark.parametrize(
    "change",
    [
        {"width": 10**12},
        {"names": list("aabcd")},
        {"columns": {"5": BLANK.to_json()}},
        {"columns": {"0": Column("category", (1, 1.0)).to_json()}},
    ],
)
def test_inconsistent_schemas_are_refused(change):
    with pytest.raises(ModelError, match="schema is damaged"):
        Schema.from_json(SCHEMA.to_json() | change)
