"""A model's predictions."""

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.table import DenseTable, Table
from hornbeam.model import Forest, Model
from hornbeam.predict.direct import add_margins, walk
from hornbeam.runtime.team import hire, thread_count


class Predictor:
    """Cheap to make and safe to share between threads. `rounds=None` is the model's default."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def _forest(self, rounds: range | None) -> Forest:
        return self.model.forest.take_rounds(
            self.model.default_rounds if rounds is None else rounds
        )

    def margin(
        self,
        table: Table,
        rounds: range | None = None,
        base_margin: NDArray[np.float64] | None = None,
        threads: int = 0,
    ) -> NDArray[np.float64]:
        """Margins (rows, outputs). `base_margin` (outputs, rows) takes the intercept's place."""
        margin = np.empty((self.model.outputs, table.rows))
        margin[:] = self.model.intercept[:, None] if base_margin is None else base_margin
        with hire(thread_count(threads)) as team:
            add_margins(self._forest(rounds), table, margin, team)
        return margin.T

    def leaves(
        self, table: Table, rounds: range | None = None, threads: int = 0
    ) -> NDArray[np.int32]:
        """The node (rows, trees) that each row reaches, counted from its tree's root."""
        forest = self._forest(rounds)
        leaves = np.empty((table.rows, forest.trees), np.int32)
        with hire(thread_count(threads)) as team:
            walk(forest, table, team, leaves=leaves)
        return leaves

    def margin_of_row(
        self, row: NDArray[np.float64], rounds: range | None = None
    ) -> NDArray[np.float64]:
        """The margins (outputs,) of one row (width,)."""
        return np.array(self.margin(DenseTable(row[None]), rounds, threads=1)[0])
