"""Reads a file for training: which columns are what, and how each was read."""

import argparse
import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornbeam.cli.arguments import UsageError
from hornbeam.cli.files.choosing import Chooser
from hornbeam.cli.files.columns import read_whole
from hornbeam.cli.files.libsvm import LibsvmFile
from hornbeam.cli.files.readings import NumberReading, Reading, TimeReading
from hornbeam.cli.files.source import Source, quoted
from hornbeam.cli.files.spellings import DURATION, ISO, fold, marked_numbers
from hornbeam.cli.labels import Labels, Rows, gaps_of, take
from hornbeam.cli.record import Record
from hornbeam.cli.terminal import counted, progress
from hornbeam.data.ingest import Coded, infer
from hornbeam.data.limits import MAX_CATEGORIES
from hornbeam.data.schema import Schema
from hornbeam.data.table import Table
from hornbeam.errors import DataError

_FEATURE = "feature"
_ROLES = ("target", "weight", "group", "upper_bound", "id", "drop")
_FEWEST_IDS = 20  # with fewer distinct texts than this, a column is not taken for an id


@dataclasses.dataclass
class ColumnSummary:
    name: str
    role: str  # "feature", an option's name, or "unused"
    read_as: str = ""
    detail: str = ""
    missing: int | None = None


@dataclasses.dataclass(frozen=True)
class TrainingData:
    schema: Schema
    table: Table
    labels: Labels
    kept: Rows | None  # the file's rows that these are, unless they are all
    record: Record
    columns: Sequence[ColumnSummary] = ()


def read_sparse(file: LibsvmFile, arguments: argparse.Namespace) -> TrainingData:
    refuse_column_options(file, arguments)
    matrix, label, query = file.read()
    markers = marked_numbers(arguments.missing)
    if len(markers) != len(arguments.missing) or len(markers) > 1:
        raise UsageError("for a LIBSVM file --missing takes one number")
    schema, table = infer(matrix, missing=next(iter(markers), None))
    return TrainingData(schema, table, Labels([label], group=query), None, Record())


def refuse_column_options(file: LibsvmFile, arguments: argparse.Namespace) -> None:
    for name in (*_ROLES, "categorical", "numeric"):
        if getattr(arguments, name, None):
            raise UsageError(
                f"{_option(name)} does not apply to {file.label}: a LIBSVM line holds its own "
                "target, query and features"
            )


def read_table(source: Source, arguments: argparse.Namespace, task: str | None) -> TrainingData:
    roles = _roles(source, arguments)
    forced = set(source.find_all(arguments.categorical, "--categorical"))
    readings = _readings(source, arguments, roles, forced, task)
    with progress("Reading", source.expected_rows) as advance:
        read = read_whole(
            source, list(readings.values()), lambda rows: advance(rows, f"{rows:,} rows")
        )
    columns = dict(zip(readings, read, strict=True))
    places = collections.defaultdict(list)
    for place, role in roles.items():
        places[role].append(place)
    others = (next((columns[at] for at in places[role]), None) for role in _ROLES[1:4])
    labels = Labels([columns[at] for at in places["target"]], *others)
    kept = labels.labelled_rows(source.notes)
    features, summaries = {}, []
    for place, name in enumerate(source.names):
        summary = ColumnSummary(name, roles[place])
        if place in columns:
            column = take(columns.pop(place), kept)
            _describe(summary, readings[place], column, source.notes)
            if summary.role == _FEATURE and place not in forced:
                _rule_out(summary, column, place in source.indices)
            if summary.role == _FEATURE:
                features[name] = column
        summaries.append(summary)
    if not features:
        raise DataError(f"{source.label} has no column to learn from, besides the target")
    markers = marked_numbers(source.options.missing)
    schema, table = infer(features, missing=markers[0] if len(markers) == 1 else None)
    record = _record(source, places, readings)
    return TrainingData(schema, table, labels.take(kept), kept, record, summaries)


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _roles(source: Source, arguments: argparse.Namespace) -> dict[int, str]:
    if not arguments.target:
        raise UsageError(f"say which column to predict, with --target COLUMN; {source.advice('')}")
    roles: dict[int, str] = {}
    for role in _ROLES:
        given = getattr(arguments, role) or []
        for place in source.find_all([given] if isinstance(given, str) else given, _option(role)):
            if roles.setdefault(place, role) != role and role != "id":
                raise UsageError(
                    f"{source.names[place]!r} cannot be both {_option(roles[place])} "
                    f"and {_option(role)}"
                )
    return roles | {place: _FEATURE for place in range(len(source.names)) if place not in roles}


def _readings(
    source: Source,
    arguments: argparse.Namespace,
    roles: dict[int, str],
    categorical: set[int],
    task: str | None,
) -> dict[int, Reading]:
    numeric = set(source.find_all(arguments.numeric, "--numeric"))
    are_quantities = task not in (None, "classification") or len(arguments.target) > 1
    chooser, readings = Chooser(source), {}
    for place, role in roles.items():
        if role in ("weight", "upper_bound") or (role == "target" and are_quantities):
            readings[place] = chooser.quantity(place)
        elif (
            role == "group"
            or (role in ("target", _FEATURE) and place in categorical)
            or (role == "target" and chooser.holds_flags(place))
        ):
            readings[place] = chooser.category(place)
        elif role in ("target", _FEATURE):
            readings[place] = chooser.number(place) if place in numeric else chooser.inferred(place)
        if role == "target" and isinstance(readings[place], TimeReading):
            raise DataError(
                f"the target {source.names[place]!r} holds dates or times: predict a number "
                "instead, such as the days until then"
            )
    return readings


def _describe(summary: ColumnSummary, reading: Reading, column: Any, notes: list[str]) -> None:
    summary.missing = int(np.count_nonzero(gaps_of(column)))
    if isinstance(column, Coded):
        values = _by_frequency(column)
        summary.read_as, summary.detail = "category", f"{len(values):,}: {_examples(values)}"
        alike: dict[str, str] = {}
        for value in values[:1000]:
            if (other := alike.setdefault(fold(value).rstrip("."), value)) != value:
                notes.append(
                    f"{summary.name!r} has both {quoted(other)} and {quoted(value)}, which count "
                    "as different categories."
                )
                break
    elif isinstance(reading, TimeReading):
        summary.read_as = "duration" if reading.spelling is DURATION else "date"
        summary.detail = "" if reading.spelling in (ISO, DURATION) else reading.spelling.name
    else:
        summary.read_as = "number"
        has_comma = isinstance(reading, NumberReading) and reading.mark == ","
        summary.detail = "decimal comma" * has_comma


def _by_frequency(column: Coded) -> list[str]:
    counts: collections.Counter[str] = collections.Counter()
    for value, count in zip(
        column.values, np.bincount(column.codes + 1)[1:].tolist(), strict=False
    ):
        if value is not None and count:
            counts[value] += count
    return [value for value, _ in counts.most_common()]


def _examples(values: Sequence[str]) -> str:
    shown = ", ".join(values[:4])
    return shown if len(shown) <= 36 and len(values) <= 4 else shown[:33].rstrip(", ") + "..."


def _rule_out(summary: ColumnSummary, column: Any, is_index: bool) -> None:
    """Mark a column as unused if trees could only learn noise from it."""
    present = len(column.codes if isinstance(column, Coded) else column) - (summary.missing or 0)
    distinct = len(_by_frequency(column)) if isinstance(column, Coded) else 0
    if not present:
        summary.role, summary.read_as, summary.detail = "unused", "", "empty"
    elif is_index:
        summary.role, summary.detail = "unused", "it has no name, so it is taken for row labels"
    elif distinct > MAX_CATEGORIES or distinct > max(_FEWEST_IDS, present * 2 // 3):
        summary.role = "unused"
        summary.detail = f"{counted(distinct, 'different text')}, like an id (see --categorical)"


def _record(source: Source, places: dict[str, list[int]], readings: dict[int, Reading]) -> Record:
    names = {role: [source.names[at] for at in places[role]] for role in _ROLES}
    spellings = {}
    for place, reading in readings.items():
        if isinstance(reading, TimeReading):
            spellings[source.names[place]] = reading.spelling.name
        elif isinstance(reading, NumberReading) and reading.has_shown_its_mark:
            spellings[source.names[place]] = reading.mark
    weight, group, upper_bound = (next(iter(names[role]), None) for role in _ROLES[1:4])
    return Record(
        columns=source.names,
        has_header=source.has_header,
        targets=names["target"],
        weight=weight,
        group=group,
        upper_bound=upper_bound,
        ids=names["id"],
        missing=list(source.options.missing),
        spellings=spellings,
    )
