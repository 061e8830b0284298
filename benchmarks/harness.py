"""What every benchmark shares: data, interleaved timing and the printed table."""

import argparse
import gc
import math
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


def arguments(
    description: str | None, workloads: Iterable[str], repeats: int = 3
) -> argparse.ArgumentParser:
    names = list(workloads)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", default=names, help=f"of: {' '.join(names)}")
    parser.add_argument("--data", type=Path, help="folder of real data sets; else generated ones")
    parser.add_argument("--repeats", type=int, default=repeats)
    return parser


def generated(rows: int, features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """float32 features, and a standardised signal made of three-way interactions."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, features), dtype=np.float32)
    X[:, 1::4] = np.exp(X[:, 1::4] * 0.7)
    signal = np.zeros(rows)
    for _ in range(24):
        a, b, c = X[:, rng.integers(0, min(features, 40), 3)].T
        shape = rng.normal() * np.tanh(a - rng.normal() / 2)
        signal += shape * np.where(b > rng.normal(0.3, 0.7), 1, np.sin(c))
    return X, (signal - signal.mean()) / signal.std()


def labels(signal: np.ndarray, classes: int, seed: int = 0) -> np.ndarray:
    """Noisy labels for a signal: real numbers if `classes` is 0, else equally common classes."""
    noisy = 2 * signal + np.random.default_rng(seed + 1).logistic(size=len(signal))
    if classes:
        noisy = np.digitize(noisy, np.quantile(noisy, np.arange(1, classes) / classes))
    return noisy.astype(np.float32)


def generated_frame(rows: int, features: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """As `generated`, with gaps, small integers and categories of 3 to 50 levels."""
    X, signal = generated(rows, features, seed)
    rng = np.random.default_rng(seed)
    columns: dict[str, Any] = {}
    for feature, values in enumerate(X.T.astype(np.float64)):
        if feature % 4 == 2:
            levels = int(rng.integers(3, 51))
            codes = np.digitize(values, np.quantile(values, np.arange(1, levels) / levels))
            names = [f"level {level}" for level in range(levels)]
            columns[f"x{feature}"] = pd.Categorical.from_codes(
                rng.permutation(levels)[codes], names
            )
        elif feature % 4 == 3:
            columns[f"x{feature}"] = np.rint(values * 4).astype(np.int64)
        else:
            columns[f"x{feature}"] = np.where(rng.random(rows) < 0.05, np.nan, values)
    return pd.DataFrame(columns), signal


def real(
    folder: Path | None, name: str, classes: int, seed: int | None = 0
) -> tuple[pd.DataFrame, np.ndarray]:
    """A real data set, shuffled unless `seed` is None. Without the folder, a generated frame."""
    if folder is None:
        print(f"({name}: no --data folder, so a generated frame stands in)")
        frame, signal = generated_frame(50_000, 20, seed or 0)
        return frame, labels(signal, classes)
    frame = pd.read_parquet(folder / f"{name}.parquet")
    if seed is not None:
        frame = frame.sample(frac=1, random_state=seed, ignore_index=True)
    return frame, frame.pop("target").to_numpy()


class Timing(NamedTuple):
    seconds: float
    result: Any


def interleaved(jobs: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, Timing]:
    """Each job's best time, taking them in turn so that noise falls on all alike."""
    best: dict[str, Timing] = {}
    for _ in range(repeats):
        for name, job in jobs.items():
            gc.collect()
            time.sleep(0.02)  # lets the last library's spinning threads go to sleep
            start = time.perf_counter()
            result = job()
            seconds = time.perf_counter() - start
            if name not in best or seconds < best[name].seconds:
                best[name] = Timing(seconds, result)
    return best


def megabytes(field: str) -> float:
    """Of this process, by a field's name in Linux's status file."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def show(title: str, rows: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(rows).to_string(index=False, float_format="{:.5g}".format)
    print(f"\n{title}\n{table}", flush=True)
