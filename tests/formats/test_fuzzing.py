"""Whatever is done to a file, it loads as a sound model or raises ModelError, in little memory."""

import contextlib
import json
import os
import re
import tracemalloc

import lightgbm
import numpy as np
import pytest
import xgboost

from hornbeam import formats
from hornbeam.data.table import DenseTable
from hornbeam.errors import ModelError
from hornbeam.formats import container
from hornbeam.formats.xgboost import ubjson
from hornbeam.predict import Predictor
from tests.support.forests import random_model, random_rows, slow_margin
from tests.support.model_files import assert_same_model, mixed_frame

TRIALS = int(os.environ.get("HORNBEAM_FUZZ_TRIALS", 200))
NUMBERS = [
    0,
    1,
    -1,
    -2,
    3,
    255,
    60_000,
    2**24,
    2**31 - 1,
    -(2**31),
    2**32,
    10**12,
    2**63 - 1,
    10**30,
]
ODDITIES = [
    *NUMBERS,
    *map(str, NUMBERS),
    0.5,
    np.nan,
    np.inf,
    None,
    True,
    "",
    "x",
    [],
    {},
    [[1]],
    [-1],
]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def files():
    frame, signal = mixed_frame(100)
    data = xgboost.DMatrix(frame, np.c_[signal, -signal], enable_categorical=True)
    small = {"nthread": 1, "max_depth": 2}
    plain = xgboost.train(small, data, 1)
    numbers = xgboost.DMatrix(frame[["x", "price"]], np.c_[signal, -signal])
    vector = xgboost.train(small | {"multi_strategy": "multi_output_tree"}, numbers, 2)
    ours = random_model(rounds=3, depth=2, categories={1: 4}, best_round=1, grid=None)
    quiet = {"verbose": -1, "num_threads": 1, "num_leaves": 4, "min_data_per_group": 2}
    text = lightgbm.train(quiet, lightgbm.Dataset(frame, signal), 3).model_to_string()
    return {
        "lightgbm": re.sub(r"\[(?!categorical_f)\w+: .*\]\n", "", text).encode(),
        **{f"plain {format}": bytes(plain.save_raw(format)) for format in ("json", "ubj")},
        **{f"vector {format}": bytes(vector.save_raw(format)) for format in ("json", "ubj")},
        **{format: formats.to_bytes(ours, format) for format in ("json", "ubj", "hornbeam")},
    }


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def attempt(data):
    try:
        model = formats.from_bytes(data)
    except ModelError:
        return None
    if model.schema.width < 100:
        rows = random_rows(model, 3)
        rows[:, model.schema.category_counts() == 0] = np.nan
        margin = Predictor(model).margin(DenseTable(rows), threads=1)
        np.testing.assert_allclose(margin, slow_margin(model, rows), atol=1e-9)
    return model


def assert_survives(original, damage):
    assert attempt(original)
    rng = np.random.default_rng(0)
    with little_memory():
        refused = sum(attempt(damage(rng)) is None for _ in range(TRIALS))
    assert refused > TRIALS / 5


def pick(rng, options):
    return options[rng.integers(len(options))]


def with_other_bytes(rng, data):
    data, place, size = bytearray(data), rng.integers(len(data)), rng.integers(1, 9)
    number = (pick(rng, NUMBERS) % 2**64).to_bytes(8, "big")[-size:]
    replacement = pick(rng, [b"", number, rng.bytes(size), data[place : place + 3 * size]])
    data[place : place + size] = replacement
    return bytes(data[: len(data) if rng.random() < 0.9 else place])


def with_another_part(rng, document):
    """A copy in which one value, at any depth, is replaced or removed."""

    def slots(parent):
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from slots(parent[key])

    document = json.loads(json.dumps(document))
    parent, key = pick(rng, list(slots(document)))
    parent[key] = pick(rng, ODDITIES)
    if rng.random() < 0.15:
        del parent[key]
    return document


@pytest.mark.parametrize("name", ["plain ubj", "vector ubj", "ubj", "plain json", "lightgbm"])
def test_changed_bytes(files, name):
    assert_survives(files[name], lambda rng: with_other_bytes(rng, files[name]))


@pytest.mark.parametrize("name", ["plain json", "vector json", "json"])
def test_changed_parts(files, name):
    document = json.loads(files[name])
    assert_survives(files[name], lambda rng: json.dumps(with_another_part(rng, document)).encode())


def test_changed_numbers_in_lightgbm_text(files):
    text = files["lightgbm"].decode()
    spans = [found.span() for found in re.finditer(r"-?[\d.]+", text)]

    def damage(rng):
        start, stop = pick(rng, spans)
        return f"{text[:start]}{pick(rng, ODDITIES)}{text[stop:]}".encode()

    assert_survives(files["lightgbm"], damage)


@pytest.mark.parametrize("name", ["hornbeam", "json"])
def test_changes_under_a_fresh_checksum(files, name):
    packed = files[name]
    if name == "json":
        record = json.loads(packed)["learner"]["attributes"]["hornbeam_exact"]
        packed = bytes.fromhex(record)
    header, arrays = container.unpack(packed)

    def damage(rng):
        changed = {key: array.copy() for key, array in arrays.items()}
        array = changed[key := pick(rng, [key for key in arrays if arrays[key].size])]
        if (choice := rng.random()) < 0.5:
            array.flat[rng.integers(array.size)] = np.array(pick(rng, NUMBERS[:-1])).astype(
                array.dtype
            )
        elif choice < 0.6:
            changed[key] = pick(rng, [array[1:], array.astype(bool), array[None]])
        data = b"".join(
            container.pack(header if choice < 0.6 else with_another_part(rng, header), changed)
        )
        return files[name].replace(record.encode(), data.hex().encode()) if name == "json" else data

    assert_survives(files[name], damage)


def test_the_fast_ubjson_reader_agrees_with_the_general_one(files, monkeypatch):
    rng, loaded = np.random.default_rng(1), 0
    for _ in range(TRIALS):
        data = with_other_bytes(rng, files["plain ubj"])
        if (fast := attempt(data)) is not None:
            with monkeypatch.context() as patch:
                patch.setattr(ubjson, "scan", lambda *_: None)
                assert_same_model(formats.from_bytes(data), fast)
            loaded += 1
    assert loaded


@pytest.mark.parametrize(
    "data",
    [
        b"[" * 10**5,
        b'{"a":' * 10**5,
        b"{i\1a" * 10**5,
        b"{i\5trees[#L" + (10**12).to_bytes(8, "big"),
        b"{i\1a[$d#L" + (10**12).to_bytes(8, "big"),
        b"{i\1a[$Z#L" + (10**12).to_bytes(8, "big"),
    ],
    ids=range(6),
)
def test_deep_nesting_and_vast_claims(data):
    with little_memory(), pytest.raises(ModelError):
        formats.from_bytes(data)
