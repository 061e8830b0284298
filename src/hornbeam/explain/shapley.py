"""SHAP values of a model's margins, in every form."""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import SparseTable, Table
from hornbeam.errors import DataError, ParameterError
from hornbeam.explain.approximate import approximate_block
from hornbeam.explain.background import (
    REFERENCES,
    Comparison,
    Search,
    compare_block,
    read_references,
    route_references,
)
from hornbeam.explain.blocks import Job
from hornbeam.explain.plan import POINTS, Plan
from hornbeam.explain.quadrature import LANES, Walk, Walks, explain_block, find_pairs
from hornbeam.model.model import Model
from hornbeam.predict import Predictor
from hornbeam.runtime.spans import F64x2, F64x3, I32x2, aligned, round_up
from hornbeam.runtime.structs import Address, Struct
from hornbeam.runtime.team import Team, hire, thread_count

_MOST_BLOCK_ROWS = 64
_BLOCK_BYTES = 1 << 20  # blocks shrink, as far as one vector, to keep a thread's memory under this
_NODES_PER_THREAD = 20_000  # a smaller plan is made before a thread could start
_VISITS_PER_RUN = 1 << 28  # rows x splits per thread, between chances to see Ctrl-C


class _Selection(NamedTuple):
    """The trees of some rounds, as a `Job` lists them, and what they add on average."""

    rounds: range
    trees: NDArray[np.int64]
    first_tree: NDArray[np.int64]
    stop_tree: NDArray[np.int64]
    expected: NDArray[np.float64]  # (outputs,)


class Explainer:
    """Cheap to make and safe from many threads. It builds its plan when first asked, and keeps it.

    Along the last axis, results have a value per feature and then the base value. They sum to the
    margin. `base_margin` is (outputs, rows), and replaces the intercept.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._lock = threading.Lock()
        self._plan: Plan | None = None
        self._pairs: tuple[I32x2, I32x2] | None = None
        self._selection: _Selection | None = None

    def __reduce__(self) -> tuple[type["Explainer"], tuple[Model]]:
        return Explainer, (self.model,)

    def contributions(
        self,
        table: Table,
        rounds: range | None = None,
        base_margin: F64x2 | None = None,
        threads: int = 0,
        approximate: bool = False,
        background: Table | None = None,
    ) -> NDArray[np.float64]:
        """(rows, outputs, width + 1). An unknown feature follows the cover, or the background."""
        if approximate and background is not None:
            raise ParameterError("approximate contributions cannot use a background set")
        if background is not None and not self._checked(background).rows:
            raise DataError("the background set has no rows")
        start = self._start(table, base_margin)
        plan, selection = self._prepare(rounds, threads)
        result = np.zeros((table.rows, self.model.outputs, table.width + 1))
        job = _job(plan, selection, table, result, len(plan.used), threads)
        expected = selection.expected
        with hire(len(job.values)) as team:
            if background is not None:
                _compare(team, job, background)
                expected = self._mean_output(background, selection.rounds, threads)
            elif approximate:
                _run(team, approximate_block.address(), job, job)
            else:
                walks = [Walk(job, thread, None) for thread in range(team.size)]
                _run(team, explain_block.address(0), Walks(job=job, walks=walks), job)
        result[:, :, -1] = start + expected
        return result

    def interactions(
        self,
        table: Table,
        rounds: range | None = None,
        base_margin: F64x2 | None = None,
        threads: int = 0,
    ) -> NDArray[np.float64]:
        """(rows, outputs, width + 1, width + 1): symmetric, each line summing to a SHAP value."""
        start = self._start(table, base_margin)
        plan, selection = self._prepare(rounds, threads)
        side = table.width + 1
        result = np.zeros((table.rows, self.model.outputs, side * side))
        pair, pairs = self._pairs = self._pairs or find_pairs(plan)
        job = _job(plan, selection, table, result, len(plan.used) + len(pairs), threads)
        with hire(len(job.values)) as team:
            walks = [Walk(job, thread, pair) for thread in range(team.size)]
            state = Walks(job=job, walks=walks, pairs=pairs)
            _run(team, explain_block.address(1), state, job, effort=plan.levels)
        result[:, :, -1] = start + selection.expected
        return result.reshape(table.rows, self.model.outputs, side, side)

    def _checked(self, table: Table) -> Table:
        if table.width != self.model.schema.width:
            raise DataError(f"the model has {self.model.schema.width} features, not {table.width}")
        return table

    def _start(self, table: Table, base_margin: F64x2 | None) -> NDArray[np.float64]:
        """The margins before any tree."""
        wanted = (self.model.outputs, self._checked(table).rows)
        if base_margin is None:
            return self.model.intercept
        if base_margin.shape != wanted:
            raise DataError(
                f"base_margin must have {wanted[0]} values for each of {wanted[1]} rows"
            )
        return base_margin.T

    def _prepare(self, rounds: range | None, threads: int) -> tuple[Plan, _Selection]:
        forest = self.model.forest
        rounds = self.model.default_rounds if rounds is None else rounds
        with self._lock:
            if self._plan is None:
                size = min(thread_count(threads), 1 + len(forest.feature) // _NODES_PER_THREAD)
                with hire(size) as team:
                    self._plan = Plan(forest, self.model.schema.width, team)
            if self._selection is None or self._selection.rounds != rounds:
                self._selection = _select(self.model, self._plan, rounds)
            return self._plan, self._selection

    def _mean_output(self, table: Table, rounds: range, threads: int) -> NDArray[np.float64]:
        """What the trees add to these rows' margins, on average."""
        nothing = np.zeros((self.model.outputs, table.rows))
        return Predictor(self.model).margin(table, rounds, nothing, threads).mean(axis=0)


def _select(model: Model, plan: Plan, rounds: range) -> _Selection:
    forest = model.forest
    if rounds and not (0 <= rounds[0] < forest.rounds and 0 <= rounds[-1] < forest.rounds):
        raise ParameterError(f"{rounds} is outside the model's {forest.rounds} rounds")
    chosen = np.zeros(forest.rounds, np.bool_)
    chosen[np.arange(rounds.start, rounds.stop, rounds.step)] = True
    trees = np.flatnonzero(np.repeat(chosen, np.diff(forest.round_start)))
    trees = trees[np.argsort(forest.tree_output[trees], kind="stable")]
    outputs, means = forest.tree_output[trees], plan.mean[forest.tree_start[trees]]
    if forest.leaf_width > 1:
        first = np.zeros(model.outputs, np.int64)
        return _Selection(rounds, trees, first, first + len(trees), means.sum(axis=0))
    starts = np.searchsorted(outputs, np.arange(model.outputs + 1))
    expected = np.bincount(outputs, means[:, 0], model.outputs).astype(np.float64)
    return _Selection(rounds, trees, starts[:-1], starts[1:], expected)


def _source(table: Table) -> dict[str, object]:
    is_sparse = isinstance(table, SparseTable)
    return {"rows": table.rows, "is_sparse": is_sparse, "sparse" if is_sparse else "dense": table}


def _job(
    plan: Plan, selection: _Selection, table: Table, result: F64x3, sums: int, threads: int
) -> Job:
    """Sized for as many threads as the rows can keep busy."""
    threads = max(1, min(thread_count(threads), math.ceil(table.rows / LANES)))
    row_bytes = 8 * (len(plan.used) + sums + 4 * POINTS * plan.levels)
    fitting = min(_MOST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes, math.ceil(table.rows / threads))
    block_rows = round_up(max(1, fitting), LANES)
    return Job(
        **_source(table),
        plan=plan,
        block_rows=block_rows,
        trees=selection.trees,
        first_tree=selection.first_tree,
        stop_tree=selection.stop_tree,
        result=result,
        values=aligned((threads, len(plan.used) + 1, block_rows), np.float64),
        sums=aligned((threads, sums, block_rows), np.float64),
    )


def _run(team: Team, task: Address, state: Struct, job: Job, effort: int = 1) -> None:
    """Run a task over every block, coming back to Python now and then."""
    blocks = math.ceil(job.rows / job.block_rows)
    visits = effort * job.block_rows * job.plan.mean.size
    step = team.size * max(4, _VISITS_PER_RUN // max(1, visits))
    for first in range(0, blocks, step):
        job.first_block = first
        team.run(task, state, min(step, blocks - first))


def _compare(team: Team, job: Job, background: Table) -> None:
    plan = job.plan
    references = np.zeros((1, len(plan.used), REFERENCES))
    reader = Job(**_source(background), plan=plan, block_rows=REFERENCES, values=references)
    comparison = Comparison(
        job=job,
        searches=[Search(plan) for _ in range(team.size)],
        references=references[0],
        rightward=np.zeros(len(plan.feature), np.int64),
        share=1 / background.rows,
    )
    for first in range(0, background.rows, REFERENCES):
        reader.first_block = first // REFERENCES
        comparison.reference_count = min(REFERENCES, background.rows - first)
        team.run(read_references, reader, 1)
        team.run(route_references, comparison, len(job.trees))
        _run(team, compare_block.address(), comparison, job, effort=16)
