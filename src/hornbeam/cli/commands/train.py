"""`hornbeam train`"""

import argparse
import collections
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hornbeam import formats
from hornbeam.cli.arguments import UsageError, file_options, given_parameters
from hornbeam.cli.files.libsvm import LibsvmFile
from hornbeam.cli.files.opening import STANDARD_INPUT, open_data
from hornbeam.cli.files.source import listing
from hornbeam.cli.fitting import Fit, fit
from hornbeam.cli.labels import rows_as_in_file, task_of
from hornbeam.cli.outputs import check_destination
from hornbeam.cli.recipe import choose_recipe
from hornbeam.cli.scores import scores_as_json, show_scores
from hornbeam.cli.terminal import (
    INTERRUPTED,
    counted,
    show_json,
    show_line,
    show_notes,
    show_table,
)
from hornbeam.cli.training_data import ColumnSummary, TrainingData, read_sparse, read_table
from hornbeam.data.targets import Targets
from hornbeam.errors import ModelError, ParameterError
from hornbeam.explain.importance import importance
from hornbeam.model import Model
from hornbeam.objectives import metrics_for, objective_for
from hornbeam.params import Params, parse
from hornbeam.training.dataset import Dataset

_LISTED_COLUMNS, _TOP_FEATURES = 30, 10
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".gz")


@dataclasses.dataclass(frozen=True)
class _Problem:
    task: str
    parameters: dict[str, Any]  # the given ones, and those that the task implies
    targets: Targets
    classes: tuple[Any, ...] | None


def run(arguments: argparse.Namespace) -> int:
    started = time.perf_counter()
    given = given_parameters(arguments)
    checked = parse(given)
    metrics_for(objective_for(checked))  # a misspelt name is refused before the file is read
    task, out = _stated_task(arguments, given), _destination(arguments)
    expected = [*arguments.target, *arguments.id, *arguments.drop]
    with open_data(arguments.file, file_options(arguments), expected, checked.nthread) as file:
        is_sparse = isinstance(file, LibsvmFile)
        data = (
            read_sparse(file, arguments)
            if isinstance(file, LibsvmFile)
            else read_table(file, arguments, task)
        )
    problem = _pose(data, task, given)
    is_shown = not arguments.json and checked.verbosity > 0
    if is_shown:
        _show_data(file.label, data, problem, is_sparse, was_inferred=task is None)
    show_notes(file.notes)
    result = _train(arguments, data, problem)
    _save(result.model, out)
    seconds = time.perf_counter() - started
    if arguments.json:
        show_json(_as_json(data, problem, result, out) | {"notes": file.notes, "seconds": seconds})
    elif is_shown:
        _show_result(result, out, seconds)
    return INTERRUPTED if result.was_interrupted else 0


def _stated_task(arguments: argparse.Namespace, given: dict[str, Any]) -> str | None:
    if arguments.upper_bound and given.setdefault("objective", "survival:aft") != "survival:aft":
        raise UsageError("--upper-bound is only for --objective survival:aft")
    if "objective" not in given:
        return arguments.task
    task = task_of(given["objective"])
    if arguments.task not in (None, task):
        raise UsageError(f"--objective {given['objective']} is for {task}, not {arguments.task}")
    return task


def _destination(arguments: argparse.Namespace) -> Path:
    name = Path(arguments.file).name.removesuffix(".gz")
    is_a_file = arguments.file != STANDARD_INPUT and Path(arguments.file).expanduser().is_file()
    out = arguments.out or f"{Path(name).stem if is_a_file else 'model'}.hornbeam"
    if out.lower().endswith(_DATA_SUFFIXES):
        raise UsageError(f"--out is where the model goes, and {out} is the name of a data file")
    return check_destination(out, arguments.file)


def _pose(data: TrainingData, task: str | None, given: dict[str, Any]) -> _Problem:
    labels, implied = data.labels, dict[str, Any]()
    task = task or labels.inferred_task()
    classes = codes = None
    with rows_as_in_file(data.kept):
        if task == "classification" and len(labels.targets) == 1:
            classes, codes = labels.classes()
            implied = _for_classes(classes, given)
        elif task == "classification":
            implied = {"objective": "binary:logistic"}
        elif task == "ranking":
            implied = {"objective": "rank:ndcg"}
        parameters = implied | given
        params = parse(parameters)
        if classes and params.class_weight not in (None, "balanced"):
            parameters["class_weight"] = _weights_by_code(params, classes)
        targets = labels.for_objective(params.objective, codes)
        objective_for(params).check(targets)
    return _Problem(task, parameters, targets, classes)


def _for_classes(classes: Sequence[Any], given: dict[str, Any]) -> dict[str, Any]:
    objective = given.get("objective", "binary:logistic" if len(classes) == 2 else "multi:softprob")
    is_binary = objective.startswith("binary:")
    wanted = 2 if is_binary else parse(given).num_class or len(classes)
    if wanted != len(classes):
        option = f"--objective {objective}" if is_binary else "--num-class"
        raise ParameterError(f"{option} is for {wanted} classes, but the target has {len(classes)}")
    return {"objective": objective} | ({} if is_binary else {"num_class": wanted})


def _weights_by_code(params: Params, classes: Sequence[Any]) -> dict[int, float]:
    codes = {str(name): code for code, name in enumerate(classes)}
    weights: Any = params.class_weight
    for name in weights.keys() - codes.keys():
        raise ParameterError(
            f"--class-weight names {name!r}; the classes are {listing(classes, 8)}"
        )
    return {codes[name]: weight for name, weight in weights.items()}


def _train(arguments: argparse.Namespace, data: TrainingData, problem: _Problem) -> Fit:
    recipe = choose_recipe(
        problem.targets.rows,
        problem.parameters,
        arguments.rounds,
        arguments.early_stopping_rounds,
        arguments.holdout,
    )
    with rows_as_in_file(data.kept):
        groups = data.labels.groups()
    dataset = Dataset(data.schema, data.table, problem.targets)
    result = fit(parse(recipe.parameters), recipe, dataset, groups)
    model = dataclasses.replace(result.model, classes=problem.classes)
    return result._replace(model=data.record.kept_in(model))


def _save(model: Model, out: Path) -> None:
    try:
        formats.save(model, out)
    except (ModelError, ImportError) as error:  # another format refuses it: keep the work
        spare = out.with_name(f"{out.name}.hornbeam")
        formats.save(model, spare)
        raise ModelError(f"{error} (it is saved as {spare} instead)") from error


def _top_features(model: Model) -> dict[str, float]:
    gain = importance(model, "total_gain")
    top = np.argsort(-gain, kind="stable")[:_TOP_FEATURES].tolist()
    return {model.schema.name(at): float(gain[at] / gain.sum()) for at in top if gain[at] > 0}


def _as_json(data: TrainingData, problem: _Problem, result: Fit, out: Path) -> dict[str, Any]:
    return {
        "model": str(out),
        "task": problem.task,
        "objective": result.model.params.objective,
        "target": data.record.targets,
        "classes": problem.classes,
        "rows": problem.targets.rows,
        "features": data.schema.width,
        "columns": list(map(dataclasses.asdict, data.columns)),
        "parameters": result.model.params.changed(),
        "rounds": result.model.forest.rounds,
        "training_rows": result.rows,
        "holdout_rows": result.holdout_rows,
        "scores": scores_as_json(result.scores),
        "top_features": _top_features(result.model),
        "interrupted": result.was_interrupted,
    }


def _show_data(
    label: str, data: TrainingData, problem: _Problem, is_sparse: bool, was_inferred: bool
) -> None:
    size = f"{counted(problem.targets.rows, 'row')}, {counted(data.schema.width, 'feature')}"
    show_line(f"{label}: {size}" + " (LIBSVM)" * is_sparse)
    task = problem.task.capitalize()
    if data.record.targets:
        task += f" of {listing(data.record.targets, 5)}"
    if problem.classes:
        task += f" into {listing(problem.classes, 6)}"
    if problem.targets.query is not None:
        task += f" within {counted(int(problem.targets.query.max()) + 1, 'query', 'queries')}"
    objective = problem.parameters.get("objective", Params.objective)
    show_line(f"{task} ({objective}{'; --task changes this' * was_inferred})", bold=True)
    if data.columns:
        _show_columns(data.columns)


def _show_columns(columns: Sequence[ColumnSummary]) -> None:
    """In a wide file, ordinary features give way to the columns that need a look."""
    by_interest = sorted(columns, key=lambda c: (c.role == "feature", c.read_as == "number"))
    hidden = by_interest[_LISTED_COLUMNS:]
    shown = {column.name for column in by_interest[:_LISTED_COLUMNS]}
    rows = []
    for column in (column for column in columns if column.name in shown):
        role = {"feature": "", "drop": "dropped"}.get(column.role, column.role.replace("_", " "))
        read_as = ", ".join(filter(None, (role, "" if role == "unused" else column.read_as)))
        name = column.name if len(column.name) <= 28 else column.name[:25] + "..."
        rows.append((name, read_as, f"{column.missing:,}" if column.missing else "", column.detail))
    show_table(("Column", "Read as", "Gaps", ""), rows, "<<><")
    if hidden:
        kinds = collections.Counter(c.read_as if c.role == "feature" else c.role for c in hidden)
        counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
        show_line(f"  and {len(hidden):,} more ({counts}); --json lists them all")


def _show_result(result: Fit, out: Path, seconds: float) -> None:
    model = result.model
    if result.scores:
        title = f"On {counted(result.holdout_rows, 'held-out row')}"
        show_scores(title, result.scores, model.params.objective)
    if top := _top_features(model):
        most = max(top.values())
        rows = [(name[:40], f"{s:.1%}", "#" * round(30 * s / most)) for name, s in top.items()]
        show_table(("Top features", "Share of gain", ""), rows, "<><")
    show_line()
    if result.was_interrupted:
        show_line("Interrupted: the model is the best that there was by then.")
    elif not result.scores:
        show_line("No rows were held out, so there are no scores.")
    size = f"{counted(model.forest.rounds, 'round')} on {counted(result.rows, 'row')}"
    show_line(f"Saved {out}: {size}, in {seconds:.1f} s.", bold=True)
