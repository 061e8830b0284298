"""A weighted quantile summary that can be merged and pruned (Chen and Guestrin, 2016, appendix A).

A summary keeps some of the values. For each it knows a lower bound on the weight strictly below
it, an upper bound on the weight at or below it, and a lower bound on its own weight. Its *error*
is the widest gap that these leave in any value's rank, as a share of the total weight:

- a summary of raw values has no error;
- merging gives at most the larger of the two errors, in any order;
- pruning to `size` values adds at most 1 / (size - 1).
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hornbeam.data.cuts import Cuts, thin_sorted, whole_weights
from hornbeam.runtime.spans import F64, I64

VALUES_PER_BIN = 32  # kept by a sketch, which so has an error far below a bin's share


class Summary(NamedTuple):
    values: F64  # rising
    below: F64
    through: F64
    own: F64

    @classmethod
    def of(cls, values: F64, weight: F64 | None = None) -> "Summary":
        """Of any values. NaN, and values of zero weight, are left out."""
        if weight is None:
            values = np.sort(values)
            values = values[: np.searchsorted(values, np.nan)]
            running = np.arange(1.0, len(values) + 1)
        else:
            counted = np.flatnonzero((values == values) & (weight > 0))
            order = counted[np.argsort(values[counted])]
            values, running = values[order], np.cumsum(weight[order], dtype=np.float64)
        lasts = np.flatnonzero(np.append(values[1:] != values[:-1], len(values) > 0))
        through = running[lasts]
        below = np.append(0.0, through)[:-1]
        return cls(values[lasts] + 0.0, below, through, through - below)

    @property
    def total(self) -> float:
        return float(self.through[-1]) if len(self.values) else 0.0

    @property
    def error(self) -> float:
        at_values = self.through - self.below - self.own
        between = (self.through - self.own)[1:] - (self.below + self.own)[:-1]
        return float(max(at_values.max(initial=0), between.max(initial=0)) / (self.total or 1))

    def ranks(self, values: F64) -> tuple[F64, F64, F64]:
        """The three bounds, for any values."""
        place = np.searchsorted(self.values, values)
        is_kept = np.append(self.values, np.nan)[place] == values
        own = np.where(is_kept, np.append(self.own, 0)[place], 0)
        after_last = np.append(0, self.below + self.own)[place]
        before_next = np.append(self.through - self.own, self.total)[place]
        return (
            np.where(is_kept, np.append(self.below, 0)[place], after_last),
            before_next + own,
            own,
        )

    def merge(self, other: "Summary") -> "Summary":
        values = np.union1d(self.values, other.values)
        below, through, own = map(np.add, self.ranks(values), other.ranks(values))
        return Summary(values, below, through, own)

    def prune(self, size: int) -> "Summary":
        """At most `size` values: those nearest to evenly spaced ranks, with the first and last."""
        if len(self.values) <= size:
            return self
        middles = ((self.below + self.own)[:-1] + (self.through - self.own)[1:]) / 2
        nearest = np.searchsorted(middles, np.linspace(0, self.total, size)[1:-1], "right")
        kept = np.unique(np.concatenate([[0], nearest, [len(self.values) - 1]]))
        return Summary(*(part[kept] for part in self))

    def edges(self, limit: int) -> F64:
        """At most `limit` values that begin bins, chosen as they are for data in memory."""
        if len(self.values) <= limit:
            return self.values
        starts = (self.below + self.through - self.own) / 2
        weights = whole_weights(np.maximum(np.diff(starts, append=self.total), 0))
        values = self.values.copy()
        return values[: thin_sorted(values, weights, True, limit)[0]]


class Sketch:
    """A summary of one feature, fed piece by piece in bounded memory.

    Pieces are merged like the digits of a binary counter, so each passes through about
    log2(pieces) prunings: the error is at most (2 + log2(pieces)) / (size - 1). Up to `size`
    distinct values are kept exactly.
    """

    def __init__(self, max_bin: int) -> None:
        self.size = VALUES_PER_BIN * max_bin
        self._levels: list[Summary | None] = []

    def add(self, piece: Summary) -> None:
        carry = piece.prune(self.size)
        for level, held in enumerate(self._levels):
            self._levels[level] = carry if held is None else None
            if held is None:
                return
            carry = held.merge(carry).prune(self.size)
        self._levels.append(carry)

    def summary(self) -> Summary:
        return merged(level for level in self._levels if level is not None).prune(self.size)


def merged(summaries: Iterable[Summary]) -> Summary:
    whole = Summary.of(np.zeros(0))
    for summary in summaries:
        whole = whole.merge(summary)
    return whole


def cuts_of(summaries: Sequence[Summary], category_counts: I64, max_bin: int) -> Cuts:
    """From a summary for each feature. Those of categorical features are not read."""
    edges = [
        summary.edges(max_bin - 1) if count < 0 else np.arange(count, dtype=np.float64)
        for summary, count in zip(summaries, category_counts, strict=True)
    ]
    return Cuts.from_edges(edges, category_counts >= 0)
