import dataclasses

import numpy as np
import pytest

from hornbeam.data.schema import Column, Schema
from hornbeam.errors import ModelError
from hornbeam.model import Model
from hornbeam.model.checks import check_model
from hornbeam.model.forest import ARRAY_TYPES
from hornbeam.params import Params, parse
from hornbeam.params.declared import MAX_DEPTH
from tests.support.forests import forest_of, random_model

TREE = [
    {"feature": 0, "left": 1},
    {"feature": 1, "left": 3, "categories": [0, 2]},
    {"feature": 0, "left": 5},
    *[{"value": 1.0}] * 4,
]
SCHEMA = Schema(2, ("a", "b"), {1: Column("category", ("x", "y", "z"))})
SOUND = Model(SCHEMA, forest_of([TREE, [{"value": 2.0}]]), np.zeros(1), Params())


@pytest.mark.parametrize(
    "options",
    [{}, {"rounds": 0}, {"outputs": 3}, {"outputs": 3, "vector_leaves": True}, {"infinite": True}],
)
def test_sound_models_pass(options):
    model = random_model(categories={1: 5}, **options)
    assert check_model(model) is model


@pytest.mark.parametrize(
    ("name", "place", "value", "fault"),
    [
        ("left", 2, 6, "outside its tree"),
        ("left", 2, -5, "outside its tree"),
        ("left", 2, 2**31 - 1, "outside its tree"),
        ("left", 2, 0, "loop"),
        ("left", 2, 2, "loop"),
        ("left", 2, 3, "share a child"),
        ("left", 2, 4, "share a child"),
        ("left", 2, -1, "both a leaf and a split"),
        ("feature", 0, 2, "feature outside"),
        ("feature", 0, -2, "feature outside"),
        ("feature", 1, 0, "numeric feature"),
        ("categories", 1, 3, "category that its feature does not have"),
        ("categories", 0, -1, "category that its feature does not have"),
        ("categories", 1, 0, "repeated"),
        ("category_start", 1, 3, "category sets"),
        ("tree_start", 1, 10**12, "trees do not lie"),
        ("tree_start", 1, 0, "trees do not lie"),
        ("round_start", 1, -1, "rounds do not lie"),
        ("tree_output", 1, 1, "output outside"),
        ("tree_output", 1, -1, "output outside"),
        ("value", 3, np.nan, "not finite"),
        ("cover", 3, np.inf, "not finite"),
        ("threshold", 0, np.nan, "NaN"),
    ],
)
def test_one_wrong_entry(name, place, value, fault):
    array = getattr(SOUND.forest, name).copy()
    array[place] = value
    forest = dataclasses.replace(SOUND.forest, **{name: array})
    with pytest.raises(ModelError, match=fault):
        check_model(dataclasses.replace(SOUND, forest=forest))


@pytest.mark.parametrize("name", ARRAY_TYPES)
def test_every_array_is_checked_for_length_and_type(name):
    array = getattr(SOUND.forest, name)
    for wrong in (array[:-1], array[:0], array.astype(np.float16), array[None]):
        forest = dataclasses.replace(SOUND.forest, **{name: wrong})
        with pytest.raises(ModelError):
            check_model(dataclasses.replace(SOUND, forest=forest))


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"best_round": 2}, "best round"),
        ({"intercept": np.array([np.inf])}, "intercept"),
        ({"intercept": np.zeros(10**5)}, "limit"),
        ({"classes": (1, 2, 3)}, "3 classes"),
        ({"params": parse({"objective": "multi:softprob", "num_class": 4})}, "4 classes"),
        ({"schema": dataclasses.replace(SCHEMA, width=10**12)}, "limit"),
        ({"schema": dataclasses.replace(SCHEMA, names=("a", "a"))}, "one name"),
        ({"forest": forest_of([[{"value": 1.0}] * 3])}, "cannot be reached"),
        ({"forest": forest_of([[TREE[0], {"feature": 0, "left": 2}, {}, {}]])}, "share a child"),
        ({"forest": dataclasses.replace(SOUND.forest, slopes=np.zeros((8, 3, 0)))}, "slopes"),
        ({"forest": forest_of([[{"value": 1.0}]], leaf_width=2)}, "hold 2 values"),
        ({"forest": forest_of([[{"value": 1.0, "categories": [1]}]])}, "leaf has categories"),
    ],
)
def test_parts_that_disagree(fields, fault):
    with pytest.raises(ModelError, match=fault):
        check_model(dataclasses.replace(SOUND, **fields))


def test_depth_limit():
    def chain(depth):
        nodes = [{}] * (2 * depth + 1)
        nodes[:-1:2] = [{"feature": 0, "left": 2 * level + 1} for level in range(depth)]
        return dataclasses.replace(SOUND, forest=forest_of([nodes]))

    check_model(chain(MAX_DEPTH))
    with pytest.raises(ModelError, match="deeper"):
        check_model(chain(MAX_DEPTH + 1))
