import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erfcx

from hornbeam.runtime.jit import kernel
from hornbeam.runtime.mathematics import exp, log, log1p, mills_ratio
from hornbeam.runtime.simd import load_part, store_part
from hornbeam.runtime.spans import F32, F64, F32x2, F64x2


@kernel
def in_float64(values: F64, results: F64x2):
    for at in range(0, len(values), 8):
        x = load_part(values, at, 8)
        store_part(results[0], at, exp(x))
        store_part(results[1], at, log(x))
        store_part(results[2], at, log1p(x))
        store_part(results[3], at, mills_ratio(x))


@kernel
def in_float32(values: F32, results: F32x2):
    for at in range(len(values)):
        x = values[at]
        results[0, at], results[1, at], results[2, at] = exp(x), log(x), log1p(x)


def evaluate(values, dtype):
    values, results = np.array(values, dtype), np.zeros((4, len(values)), dtype)
    (in_float64 if dtype == np.float64 else in_float32)(values, results)
    return values.astype(np.float64), *results


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 87), (np.float64, 708)])
def test_accuracy_over_the_whole_range(dtype, limit):
    tolerance = 4 * np.finfo(dtype).eps
    x, found, *_ = evaluate(np.linspace(-limit + 1, limit, 9999), dtype)
    assert_allclose(found, np.exp(x), tolerance)
    x, _, logarithm, of_one_more, _ = evaluate([*np.exp(x), *np.linspace(0.5, 2, 999)], dtype)
    assert_allclose(logarithm, np.log(x), tolerance)
    assert_allclose(of_one_more, np.log1p(x), tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ends(dtype):
    _, exponential, logarithm, *_ = evaluate([0, -np.inf, np.inf, np.nan, 1], dtype)
    assert_array_equal(logarithm, [-np.inf, np.nan, np.inf, np.nan, 0])
    assert exponential[0] == 1
    assert 0 < exponential[1] < 1e-37 < 1e37 < exponential[2] < np.inf
    assert np.isnan(exponential[3])


def test_mills_ratio():
    z, *_, found = evaluate([0, *np.geomspace(1e-3, 1e8, 999)], np.float64)
    assert_allclose(found, erfcx(z / np.sqrt(2)) * np.sqrt(np.pi / 2), 1e-11)
