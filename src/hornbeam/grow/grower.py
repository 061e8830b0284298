"""The grower as the trainer sees it: gradients in, one tree at a time out."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hornbeam.data.columns import Columns
from hornbeam.data.page import Layout, Page
from hornbeam.errors import DataError
from hornbeam.grow import exact, features, leaves, loop, margins, workspace
from hornbeam.grow.record import Record
from hornbeam.grow.settings import Settings
from hornbeam.grow.state import GROWN, NOT_FINITE, OTHER_PRECISION, Growth, Shard
from hornbeam.objectives.base import LeafFit
from hornbeam.runtime.spans import F64, F32x2, F64x2, aligned, round_up
from hornbeam.runtime.team import Team

_FIRST_CAPACITY = 8192  # nodes; a tree that needs more is grown again with more
_NO_WEIGHTS = np.zeros(0)


def unpaged(columns: Columns) -> Page:
    """For the exact method, which needs no rows and no histograms: only room for one feature."""
    none = np.zeros(1, np.int64)
    room = round_up(int(columns.cuts.bins.max()), 8) + 16
    layout = Layout(tile_start=none, cell_start=none, raw_cells=0, tile_cells=room)
    return Page(columns=columns, layout=layout, updates_per_row=0)


@dataclasses.dataclass
class _Workspace:
    """A `Growth` for one precision, and the states that refer to it."""

    growth: Growth
    shards: list[Shard]
    choice: features.FeatureChoice | None = None
    exact: "exact.ExactSearch | None" = None


class Grower:
    def __init__(
        self,
        settings: Settings,
        pages: Sequence[Page],
        gradient: F32x2,
        hessian: F32x2,
        margin: F64x2,
        threads: int,
    ) -> None:
        self._settings, self._pages, self._threads = settings, pages, threads
        self._per_row = {"gradient": gradient, "hessian": hessian, "margin": margin}
        self._rows = [aligned(workspace.row_buffer_shape(page), np.int32) for page in pages]
        # Parting ahead of turn can make twice the nodes that the tree keeps.
        self._capacity = min(4 * settings.max_leaves + 2, _FIRST_CAPACITY)
        is_exact = settings.params.tree_method == "exact"
        self._sorted = exact.sort_entries(pages[0].columns) if is_exact else None
        self._spaces: dict[bool, _Workspace] = {}
        self._routings: dict[tuple[int, int], margins.Routing] = {}
        self._use(settings.always_wide(pages[0].columns.cuts))

    def _use(self, is_wide: bool) -> None:
        if is_wide not in self._spaces:
            self._spaces[is_wide] = self._allocate(is_wide)
        self._space = self._spaces[is_wide]
        self._routings.clear()

    def _allocate(self, is_wide: bool) -> _Workspace:
        settings, params, threads = self._settings, self._settings.params, self._threads
        growth = workspace.make_growth(
            settings, self._pages, is_wide, self._capacity, threads, False
        )
        for name, values in self._per_row.items():
            setattr(growth, name, values)
        lanes = round_up(growth.rule.lanes, growth.lanes_at_a_time)
        packed = aligned(lanes * growth.margin.shape[1], np.int64)
        space = _Workspace(
            growth, workspace.make_shards(self._pages, self._rows, packed, growth, 0)
        )
        growth.shard, growth.weight, growth.weight_scale = space.shards[0], _NO_WEIGHTS, 1.0
        if params.colsample_bytree < 1 or workspace.varies_by_node(settings):
            space.choice = features.make_choice(growth, settings, threads)
        if workspace.varies_by_node(settings) and space.choice:
            growth.choose_features = features.choose_features.address()
            growth.feature_state = space.choice.address
        if self._sorted:
            space.exact = exact.make_search(growth, self._sorted, threads)
            growth.search, growth.search_state = exact.search.address(), space.exact.address
        return space

    def grow(self, team: Team, output: int, key: int, weight: F64 | None) -> None:
        """Grow a tree for the outputs from `output` on. It stays in hand until the next."""
        while True:
            growth = self._space.growth
            if vars(growth).get("team") is not team:
                growth.team = team
            if growth.weight is not (_NO_WEIGHTS if weight is None else weight):
                growth.weight = _NO_WEIGHTS if weight is None else weight
                exponent = 0 if weight is None else np.frexp(self._settings.weights.largest)[1]
                growth.weight_scale = 2.0 ** -int(exponent)
            growth.first_output, growth.key = output, key
            if self._space.choice:
                features.draw_for_tree.unchecked(self._space.choice)
            status = loop.grow.unchecked(growth)
            if status == GROWN:
                return
            self._recover(status)

    def _recover(self, status: int) -> None:
        is_wide = self._space.growth.rule.is_wide
        if status == NOT_FINITE:
            raise DataError(
                "a gradient or hessian is NaN or beyond 3e38: the labels or weights are too large, "
                "or the fit has diverged (try a lower learning_rate)"
            )
        if status == OTHER_PRECISION:
            self._use(not is_wide)
        else:
            self._capacity *= 4
            self._spaces.clear()
            self._use(is_wide)

    def refit(self, team: Team, fit: LeafFit) -> None:
        """Replace the Newton steps of the tree in hand."""
        growth = self._space.growth
        count = growth.leaf_count
        for column in range(growth.rule.outputs):
            fitted = fit(team, growth.first_output + column, growth.shard.leaf, count)
            growth.leaf_values[:count, column] = fitted
        leaves.adopt_leaf_values.unchecked(growth)

    def keep(self, team: Team, record: Record, rate: float, bins: Sequence[Columns]) -> None:
        """Record the tree in hand, and add it to the training margins.

        Rows that it did not see are looked up in `bins`, which has an entry for each page.
        """
        growth = self._space.growth
        record.add(growth, growth.first_output, rate)
        for shard, columns in zip(self._space.shards, bins, strict=True):
            team.run(margins.add_to_seen, growth, -(-columns.rows // margins.SEEN_BLOCK))
            if shard.stop[0] < columns.rows:
                self.route(team, record, columns, growth.margin, shard.offset, unseen_only=True)

    def route(
        self,
        team: Team,
        record: Record,
        columns: Columns,
        margin: F64x2,
        offset: int = 0,
        unseen_only: bool = False,
    ) -> None:
        """Add the recorded tree to the margins of other rows."""
        key = (id(columns), id(margin))
        if key not in self._routings:
            growth = self._space.growth
            self._routings[key] = margins.Routing(
                growth=growth,
                record=record,
                columns=columns,
                margin=margin,
                offset=offset,
                unseen_only=unseen_only,
            )
        team.run(margins.route, self._routings[key], -(-columns.rows // margins.ROUTE_BLOCK))
