"""Every engine against the slow walk, bit for bit."""

import functools

import numpy as np
import pytest
from scipy import sparse

from hornbeam.data.table import DenseTable, SparseTable
from hornbeam.predict.engines import DIRECT, LEVELS, LOCKSTEP, Engines
from hornbeam.predict.job import Job
from hornbeam.runtime.team import hire
from tests.support.forests import random_model, random_rows, slow_leaves, slow_margin

SHAPES = {
    "plain": {"rounds": 40},
    "single leaves": {"depth": 0},
    "one feature": {"width": 1, "depth": 8, "split_chance": 1, "grid": None},
    "wide": {"width": 300, "depth": 8, "split_chance": 1},
    "classes": {"outputs": 3, "parallel_trees": 2},
    "vector leaves": {"outputs": 3, "vector_leaves": True, "depth": 12, "max_leaves": 400},
    "categories": {"categories": {0: 5, 1: 255, 2: 256, 3: 3000}, "depth": 7},
    "only categories": {"width": 1, "categories": {0: 70}},
    "large with categories": {"categories": {0: 9, 3: 700}, "depth": 20, "max_leaves": 900},
    "lopsided": {"depth": 60, "max_leaves": 700, "grid": None, "infinite": True, "width": 19},
}
LAYOUTS = {
    "float64": DenseTable,
    "float32": lambda rows: DenseTable(rows.astype(np.float32)),
    "columns": lambda rows: DenseTable(list(rows.T)),
    "sparse": lambda rows: SparseTable(sparse.csr_array(rows)),
}
ENGINES = [DIRECT, LOCKSTEP, LEVELS]


@functools.cache
def model_of(shape):
    return random_model(1, **SHAPES[shape])


def margin_by(engine, model, table, threads=2, engines=None):
    engines = engines or Engines(model.forest, model.schema.category_counts())
    margin = np.full((model.outputs, table.rows), np.nan)
    job = Job(table, range(model.forest.trees), margin=margin, intercept=model.intercept)
    with hire(threads) as team:
        engines.run(engine, job, team)
    return margin.T


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_margins_match_the_slow_walk(shape, layout):
    model = model_of(shape)
    table = LAYOUTS[layout](random_rows(model, 1200, infinite=True, zeros=0.2))
    expected = slow_margin(model, table)
    for engine in ENGINES:
        np.testing.assert_array_equal(margin_by(engine, model, table), expected, engine)


@pytest.mark.parametrize("layout", ["float32", "sparse"])
@pytest.mark.parametrize("shape", SHAPES)
def test_leaves_match_the_slow_walk(shape, layout):
    model = model_of(shape)
    table = LAYOUTS[layout](random_rows(model, 300, infinite=True, zeros=0.2))
    expected = slow_leaves(model.forest, table)[:, 2:]
    for engine in (DIRECT, LOCKSTEP):
        leaves = np.full(expected.shape, -1, np.int32)
        job = Job(table, range(2, model.forest.trees), leaves=leaves)
        with hire(2) as team:
            Engines(model.forest, model.schema.category_counts()).run(engine, job, team)
        np.testing.assert_array_equal(leaves, expected, engine)
