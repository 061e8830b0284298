import numpy as np
import pytest

from hornbeam.predict import Predictor
from tests.support.forests import random_model, random_table, slow_leaves, slow_margin

SHAPES = {
    "plain": {},
    "classes": {"outputs": 3, "parallel_trees": 2},
    "vector leaves": {"outputs": 3, "vector_leaves": True},
    "categories": {"categories": {0: 5, 3: 700}},
    "lopsided": {"depth": 30, "max_leaves": 90, "grid": None, "infinite": True},
}


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_predictions_match_the_slow_walk(shape, is_sparse):
    model = random_model(1, **SHAPES[shape])
    table = random_table(model, 700, is_sparse=is_sparse, infinite=True)
    predictor, expected = Predictor(model), slow_margin(model, table)
    np.testing.assert_array_equal(predictor.margin(table), expected)
    np.testing.assert_array_equal(predictor.leaves(table), slow_leaves(model.forest, table))
    np.testing.assert_array_equal(predictor.margin_of_row(table.to_numpy()[0].copy()), expected[0])
