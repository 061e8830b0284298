"""Dask's collections as parts: each is a list of batches, in the memory of one worker."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array
import distributed
import numpy as np

from hornbeam.dask.watching import beside_first, results, settle
from hornbeam.data.classes import rank_values
from hornbeam.errors import DataError

# The keywords of a `Batch`. Plain containers let Dask see how large a part is, and spill it.
Part = list[dict[str, Any]]


def is_array(collection: Any) -> bool:
    return isinstance(collection, dask.array.Array)


def by_rows(collection: Any, what: str) -> Any:
    """With every column in each partition."""
    if not dask.is_dask_collection(collection) or not hasattr(collection, "npartitions"):
        raise TypeError(f"{what} must be a Dask array or frame, not {type(collection).__name__}")
    if not is_array(collection):
        return collection.optimize()  # which may join partitions
    if collection.npartitions > len(collection.chunks[0]):
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    is_known = is_array(collection) and not np.isnan(collection.chunks[0]).any()
    return tuple(collection.chunks[0]) if is_known else None


def delayed_parts(collection: Any) -> list[Any]:
    return list(
        np.ravel(collection.to_delayed()) if is_array(collection) else collection.to_delayed()
    )


def _lengths(collection: Any) -> tuple[int, ...]:
    count = dask.delayed(lambda part: part.shape[0])
    return known_lengths(collection) or dask.compute(*map(count, delayed_parts(collection)))


def _lazy(values: Any, what: str) -> Any:
    is_lazy = dask.is_dask_collection(values)
    return by_rows(values if is_lazy else dask.array.from_array(np.asarray(values), -1), what)


def aligned_with(data: Any, values: Any, what: str) -> Any:
    """Values per row, in the same partitions as the data."""
    values = _lazy(values, what)
    lengths, own = known_lengths(data), known_lengths(values)
    if values.npartitions == data.npartitions and lengths == own:
        return values
    lengths, own = _lengths(data), _lengths(values)
    if sum(own) != sum(lengths):
        raise DataError(f"{what} has {sum(own)} rows, but the data has {sum(lengths)}")
    if own == lengths:
        return values
    array = values.compute_chunk_sizes() if is_array(values) else values.to_dask_array(own)
    return array.rechunk({0: lengths})


def make_parts(
    client: Any, data: Any, per_row: Mapping[str, Any], shared: Mapping[str, Any]
) -> list[Any]:
    """Futures of parts. Each forms where its features are, which is the bulk of it."""
    given = {name: _lazy(values, name) for name, values in per_row.items() if values is not None}
    data, *others = _persisted(client, [by_rows(data, "the data"), *given.values()])
    settle(client, distributed.futures_of([data, *others]))
    with client.as_current():
        others = [aligned_with(data, *pair) for pair in zip(others, given, strict=True)]
    columns = [
        sorted(distributed.futures_of(each), key=lambda future: future.key[1:])
        for each in (data, *map(client.persist, others))
    ]
    function = functools.partial(_part, ["data", *given], shared)
    parts = beside_first(client, function, list(zip(*columns, strict=True)))
    return _with_whole_queries(client, parts) if "qid" in given else parts


def _persisted(client: Any, given: Sequence[Any]) -> list[Any]:
    """All arrays together, and all frames, so that what they share is computed once."""
    done: dict[int, Any] = {}
    for kind in (False, True):
        places = [at for at, each in enumerate(given) if is_array(each) == kind]
        if places:
            done.update(zip(places, client.persist([given[at] for at in places]), strict=True))
    return [done[at] for at in range(len(given))]


def _part(names: Sequence[str], shared: Mapping[str, Any], *columns: Any) -> Part:
    return [{**shared, **dict(zip(names, columns, strict=True))}]


def _with_whole_queries(client: Any, parts: list[Any]) -> list[Any]:
    """Move the rows of a query that is in several parts to one of those. Sorted rows stay so."""
    ids = results(client, beside_first(client, _query_ids, [(part,) for part in parts]))
    places = collections.defaultdict(list)
    for number, queries in enumerate(ids):
        for query in queries:
            places[query].append(number)
    if all(len(found) == 1 for found in places.values()):
        return parts
    home = {query: found[at % len(found)] for at, (query, found) in enumerate(places.items())}
    calls, targets = [], []
    for part, queries in zip(parts, ids, strict=True):
        homes = np.array([home[query] for query in queries], np.int64)
        for target in np.unique(homes).tolist():
            calls.append((part, homes == target))
            targets.append(target)
    arriving: list[list[Any]] = [[part] for part in parts]
    for target, rows in zip(targets, beside_first(client, _rows, calls), strict=True):
        arriving[target].append(rows)
    return beside_first(client, _joined, arriving)


def _query_ids(part: Part) -> tuple[Any, ...]:
    return rank_values(part[0]["qid"], "qid")[0]


def _rows(part: Part, is_wanted: Any) -> Part:
    (batch,) = part
    rows = np.flatnonzero(is_wanted[rank_values(batch["qid"], "qid")[1]])
    per_row = {name: values for name, values in batch.items() if not name.startswith("feature_")}
    return [batch | {k: getattr(v, "iloc", v)[rows] for k, v in per_row.items()}]


def _joined(replaced: Part, *parts: Part) -> Part:
    return [batch for part in parts for batch in part]
