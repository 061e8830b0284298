"""`train`, as the client sees it: place the parts, start the workers, and begin again on a loss."""

import collections
import contextlib
import dataclasses
import itertools
import time
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import distributed

from hornbeam.dask.checkpoints import Checkpoint
from hornbeam.dask.collective import accept_links
from hornbeam.dask.matrix import DaskDMatrix, bins_for
from hornbeam.dask.share import Held, Outline
from hornbeam.dask.watching import (
    BrokenRingError,
    ClusterError,
    check_pauses,
    client_or_default,
    holders,
    pause_for,
    submit,
)
from hornbeam.dask.worker import Assignment, Job, MakeObjective, fit, print_at_client
from hornbeam.data.schema import Schema
from hornbeam.errors import ParameterError
from hornbeam.external.rows import sparsity_of
from hornbeam.native.booster import Booster
from hornbeam.native.callbacks import EvaluationMonitor
from hornbeam.native.config import get_config
from hornbeam.native.labels import Classes
from hornbeam.native.rounds import RoundLoop
from hornbeam.native.scoring import CustomMetric
from hornbeam.native.session import CustomObjective
from hornbeam.native.state import ParamsLike
from hornbeam.params import Params

_ATTEMPTS_WITHOUT_PROGRESS = 4
_WAIT_FOR_THE_CAUSE = 10.0  # seconds, after a worker has said that another is gone


def train(
    client: Any,
    params: ParamsLike,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Any = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[Any] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Any = None,
    checkpoint_interval: int | None = None,
    timeout: float = 1800.0,
) -> dict[str, Any]:
    """As `hornbeam.train`. Gives the "booster", the "history" of scores, and as "traffic" the
    messages and bytes that the first worker sent.

    If a worker is lost, the others go on from the last checkpoint: one is taken every
    `checkpoint_interval` rounds, or by default after 10 rounds or a tenth of those so far. A worker
    that is silent for `timeout` seconds (or XGBoost's `coll_cfg.timeout`) ends the fit.
    """
    client, evals = client_or_default(client), list(evals or ())
    matrices = list(dict.fromkeys([dtrain, *(matrix for matrix, _ in evals)]))
    for matrix in matrices:
        if not isinstance(matrix, DaskDMatrix):
            raise TypeError(f"hornbeam.dask.train takes a DaskDMatrix, not {type(matrix).__name__}")
    timeout = getattr(coll_cfg, "timeout", None) or timeout
    if not timeout > 0 or (checkpoint_interval is not None and checkpoint_interval < 1):
        raise ParameterError("timeout must be positive, and checkpoint_interval at least 1")
    loop = RoundLoop(num_boost_round, callbacks, None, early_stopping_rounds, maximize)
    monitors = [EvaluationMonitor(0, verbose_eval, False, print_at_client)] if verbose_eval else []
    params = params if isinstance(params, Params | Mapping) else list(params)
    checked = Booster(params, model_file=xgb_model)
    start = None if xgb_model is None else checked.__hornbeam_model__()
    max_bin = bins_for(checked._params, dtrain)
    schema = start.schema if start else dtrain.schema_for(max_bin)
    cuts = dtrain.cuts(schema, max_bin)
    classes = (start and start.classes) or dtrain.classes(schema)
    job = Job(
        f"hornbeam-checkpoint-{uuid.uuid4().hex}",
        params,
        num_boost_round,
        cuts,
        max_bin,
        [_outline(matrix, schema, classes) for matrix in matrices],
        [(matrices.index(matrix), name) for matrix, name in evals],
        _maker_of(obj),
        custom_metric,
        checkpoint_interval,
        timeout,
        get_config(),
    )
    first = Checkpoint([*monitors, *loop.callbacks], checked if start else None)
    try:
        return _see_through(client, job, first, matrices)
    finally:
        with contextlib.suppress(OSError, RuntimeError):  # the scheduler may be what was lost
            client.set_metadata(job.key, None)


@dataclasses.dataclass(frozen=True)
class ObjectiveOnWorkers:
    """Given as `obj`: a function that makes the objective from a worker's matrix."""

    make: MakeObjective


def _maker_of(obj: Any) -> MakeObjective | None:
    if isinstance(obj, ObjectiveOnWorkers):
        return obj.make
    return None if obj is None else lambda matrix: obj


def _outline(matrix: DaskDMatrix, schema: Schema, classes: Classes | None) -> Outline:
    survey = matrix.survey(schema)
    # Numbers given for classes that are text are their codes already.
    are_codes = not survey.classes and any(isinstance(each, str) for each in classes or ())
    return Outline(
        dataclasses.replace(matrix.reading, schema=schema),
        survey.fields,
        None if are_codes else classes or survey.classes,
        sparsity_of(survey, schema, matrix.reading.missing),
        matrix.feature_weights,
        matrix.cache,
    )


def _see_through(
    client: Any, job: Job, first: Checkpoint, matrices: Sequence[DaskDMatrix]
) -> dict[str, Any]:
    pickled, start, attempts = cloudpickle.dumps(job), cloudpickle.dumps(first), 0
    while True:
        try:
            return _attempt(client, pickled, start, _place(client, matrices))
        except BrokenRingError as error:
            saved = client.get_metadata(job.key, None) or start
            start, attempts = saved, attempts + 1 if saved == start else 1
            if attempts == _ATTEMPTS_WITHOUT_PROGRESS:
                raise ClusterError(f"{error}, and {attempts} attempts got no further") from error
            rounds = cloudpickle.loads(start).rounds
            warnings.warn(f"{error}: going on from round {rounds}", RuntimeWarning, stacklevel=3)


def _place(client: Any, matrices: Sequence[DaskDMatrix]) -> dict[str, list[list[Held]]]:
    """Each worker's parts of each matrix. Of several copies, the least busy worker's is used."""
    found = holders(client, [part for matrix in matrices for part in matrix.parts])
    placed: dict[str, list[list[Held]]] = {}
    for index, matrix in enumerate(matrices):
        load = collections.Counter[str]()
        firsts = itertools.accumulate(matrix.lengths, initial=0)
        for number, (part, first) in enumerate(zip(matrix.parts, firsts, strict=False)):
            if rows := matrix.lengths[number]:
                address = min(sorted(found[part.key]), key=load.__getitem__)
                load[address] += rows
                held = placed.setdefault(address, [[] for _ in matrices])
                held[index].append(Held(part.key, number, first, rows))
    return placed


def _attempt(
    client: Any, job: bytes, start: bytes, placed: Mapping[str, list[list[Held]]]
) -> dict[str, Any]:
    attempt, addresses = uuid.uuid4().hex, list(placed)
    _run_on(client, accept_links, dict.fromkeys(addresses, ()))
    arguments = {
        address: (job, start, cloudpickle.dumps(Assignment(attempt, addresses, rank, parts)))
        for rank, (address, parts) in enumerate(placed.items())
    }
    result: dict[str, Any] = _run_on(client, fit, arguments)
    return result


def _run_on(client: Any, function: Any, arguments: Mapping[str, tuple[Any, ...]]) -> Any:
    """Run a task on each of some workers, and give the first one's result."""
    futures = {
        address: submit(client, function, *given, workers=[address], retries=0)
        for address, given in arguments.items()
    }
    try:
        pauses: dict[str, float] = {}
        while function is accept_links and not all(each.done() for each in futures.values()):
            pause_for(list(futures.values()))  # a fit that has begun goes on in a paused worker
            check_pauses(client, futures.keys(), pauses)
            if futures.keys() - client.nthreads().keys():
                break
        _watch(client, futures)
        while True:
            with contextlib.suppress(TimeoutError):
                return next(iter(futures.values())).result(_WAIT_FOR_THE_CAUSE)
            _watch(client, futures)
    finally:
        client.cancel(list(futures.values()))


def _watch(client: Any, futures: Mapping[str, Any]) -> None:
    """One worker's own error ends the fit. The others' then say only that it has left."""
    deadline = None
    while any(future.status != "finished" for future in futures.values()):
        pause_for(list(futures.values()))
        are_done = all(future.done() for future in futures.values())
        errors = [future.exception() for future in futures.values() if future.status == "error"]
        for error in errors:
            if not isinstance(error, BrokenRingError | distributed.KilledWorker):
                raise error
        for address in sorted(futures.keys() - client.nthreads().keys()):
            raise BrokenRingError(f"the worker at {address} was lost")
        if any(future.status == "cancelled" for future in futures.values()):
            raise ClusterError("the fit's tasks were cancelled")
        if errors:
            deadline = deadline or time.monotonic() + _WAIT_FOR_THE_CAUSE
            if are_done or time.monotonic() > deadline:
                raise BrokenRingError(str(errors[0]))
