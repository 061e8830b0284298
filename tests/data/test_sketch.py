import numpy as np
import pytest

from hornbeam.data.sketch import Sketch, Summary, cuts_of

ROWS = 6000
VALUES = {
    "normal": lambda rng: rng.normal(size=ROWS),
    "ties": lambda rng: np.where(rng.random(ROWS) < 0.6, 0, rng.poisson(300, ROWS)).astype(float),
    "sorted": lambda rng: np.arange(ROWS, dtype=float),
    "periodic": lambda rng: np.arange(ROWS) % 500 + rng.random(ROWS) / 9,
    "gaps and infinities": lambda rng: rng.choice([np.nan, np.inf, -np.inf, *range(900)], ROWS),
}
WEIGHTS = {
    "none": lambda rng: None,
    "skewed": lambda rng: np.exp(rng.normal(0, 4, ROWS)),
    "rising, with zeros": lambda rng: np.arange(ROWS) ** 2.0 * (rng.random(ROWS) < 0.7),
}


def pieces(values, weight, count):
    parts = np.array_split(np.arange(ROWS), count)
    return [Summary.of(values[rows], None if weight is None else weight[rows]) for rows in parts]


def assert_within(summary, values, weight, error):
    """The bounds hold for every value, and leave a gap of at most `error`."""
    weight = np.ones(ROWS) if weight is None else weight
    probes = np.unique(values[values == values])[::13]
    true_below = (values < probes[:, None]) @ weight
    true_through = (values <= probes[:, None]) @ weight
    below, through, own = summary.ranks(probes)
    slack = 1e-9 * summary.total
    assert summary.total == pytest.approx(weight[values == values].sum())
    assert (below <= true_below + slack).all()
    assert (through >= true_through - slack).all()
    assert (own <= true_through - true_below + slack).all()
    assert (through - below - own).max() <= summary.error * summary.total + slack
    assert summary.error <= error + 1e-9


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(2))
def test_error_is_as_stated_in_any_merge_order(kind, weights, seed):
    rng = np.random.default_rng(seed)
    values, weight, size = VALUES[kind](rng), WEIGHTS[weights](rng), 60
    waiting = [(piece.prune(size), 1) for piece in pieces(values, weight, 12)]
    while len(waiting) > 1:
        (one, first), (other, second) = (waiting.pop(rng.integers(len(waiting))) for _ in range(2))
        both = one.merge(other)
        assert both.error <= max(one.error, other.error) + 1e-9
        waiting.append((both.prune(size), max(first, second) + 1))
    summary, prunings = waiting[0]
    assert len(summary.values) <= size
    assert_within(summary, values, weight, prunings / (size - 1))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
def test_a_sketch_keeps_its_bound(kind, weights):
    rng, sketch = np.random.default_rng(0), Sketch(max_bin=4)
    values, weight = VALUES[kind](rng), WEIGHTS[weights](rng)
    for piece in pieces(values, weight, 50):
        sketch.add(piece)
    assert_within(sketch.summary(), values, weight, (2 + np.log2(50)) / (sketch.size - 1))


def test_cuts_are_even_and_values_that_fit_get_a_bin_each():
    rng, sketches = np.random.default_rng(0), [Sketch(16), Sketch(16), Sketch(16)]
    columns = [rng.normal(size=ROWS), rng.geometric(0.8, ROWS) * 1.0, np.full(ROWS, np.nan)]
    for sketch, values in zip(sketches, columns, strict=True):
        for piece in pieces(values, None, 9):
            sketch.add(piece)
    cuts = cuts_of([sketch.summary() for sketch in sketches], np.full(3, -1), 16)
    counts = np.bincount(np.searchsorted(cuts.edges(0), columns[0], "right"))[1:]
    assert counts.tolist() == pytest.approx([ROWS / 15] * 15, rel=0.12)
    assert cuts.edges(1).tolist() == np.unique(columns[1]).tolist()
    assert len(cuts.edges(2)) == 0
