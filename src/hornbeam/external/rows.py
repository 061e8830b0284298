"""The second pass: each batch's features in the final schema, and its targets beside the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hornbeam.data.blocks import Allocate
from hornbeam.data.classes import rank_values
from hornbeam.data.ingest import conform
from hornbeam.data.schema import Schema
from hornbeam.data.table import SparseTable
from hornbeam.data.targets import Targets
from hornbeam.data.values import in_order
from hornbeam.external.batches import Batch
from hornbeam.external.blocks import Sparsity
from hornbeam.external.survey import Survey

_ROWS_AT_ONCE = 1 << 20


def sparsity_of(survey: Survey, schema: Schema, missing: float) -> Sparsity | None:
    if not survey.is_sparse:
        return None
    from scipy import sparse

    table = conform(sparse.csr_array((1, schema.width)), schema, missing=missing)
    assert isinstance(table, SparseTable)
    return Sparsity(survey.entries // survey.rows, table.absent)


class TargetsWriter:
    """`targets` exists from the start, and is filled a batch at a time."""

    def __init__(self, fields: Mapping[str, tuple[int, ...]], rows: int, allocate: Allocate):
        arrays: dict[str, Any] = {
            name: allocate((*shape, rows), np.int64 if name == "query" else np.float64)
            for name, shape in fields.items()
        }
        self.targets, self._arrays, self._filled = Targets(rows, **arrays), arrays, 0
        self._queries: dict[Any, int] = {}

    def add(self, batch: Batch, part: Targets) -> None:
        rows = slice(self._filled, self._filled + part.rows)
        for name, array in self._arrays.items():
            array[..., rows] = getattr(part, name)
        if part.query is not None:  # a qid may go on in another batch, and a group may not
            known = self._queries
            ids: Any = range(len(known), len(known) + part.query.max() + 1)
            if batch.qid is not None:
                ids = rank_values(batch.qid, "qid")[0]
            codes = np.array([known.setdefault(each, len(known)) for each in ids])
            self._arrays["query"][rows] = codes[part.query]
        self._filled = rows.stop

    def finish(self) -> None:
        """Number the queries in the order of their ids, as in memory."""
        ranks = np.argsort([self._queries[each] for each in in_order(self._queries)])
        for first in range(0, self._filled if self._queries else 0, _ROWS_AT_ONCE):
            part = self._arrays["query"][first : first + _ROWS_AT_ONCE]
            part[:] = ranks[part]
