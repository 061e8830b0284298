"""Clusters of worker processes on this machine, and ways to put rows on chosen workers."""

import contextlib
import itertools

import dask
import dask.array as da
import distributed
import numpy as np


@contextlib.contextmanager
def local_client(workers, **options):
    settings = {"distributed.scheduler.active-memory-manager.start": False}
    with (
        dask.config.set(settings),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            memory_limit=0,
            **options,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def placed(client, values, bounds, workers, recomputable=True):
    """A Dask array whose chunks go round the first `workers` workers."""
    addresses, chunks = sorted(client.nthreads())[:workers], []
    for address, (first, stop) in zip(itertools.cycle(addresses), itertools.pairwise(bounds)):
        part = values[first:stop]
        if recomputable:
            future = client.submit(lambda part=part: part, workers=[address], pure=False)
            distributed.wait(future)
            client.sync(client.scheduler.set_restrictions, worker={future.key: None})
        else:
            (future,) = client.scatter([part], workers=[address], hash=False)
        chunks.append(
            da.from_delayed(
                dask.delayed(future), part.shape, meta=np.zeros((0,) * part.ndim, part.dtype)
            )
        )
    return da.concatenate(chunks)


def holders_of(client, matrix):
    return {address for found in client.who_has(matrix.parts).values() for address in found}
