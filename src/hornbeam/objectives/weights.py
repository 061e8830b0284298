"""`scale_pos_weight` and `class_weight`, as the row weights that they stand for."""

import numbers

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.targets import Targets
from hornbeam.errors import DataError, ParameterError
from hornbeam.metrics.labels import checked_labels, class_codes
from hornbeam.params import Params
from hornbeam.runtime.collective import Collective
from hornbeam.runtime.sums import weight_by_group

Weights = NDArray[np.float64] | None


def with_positive_weight(weight: Weights, targets: Targets, params: Params) -> Weights:
    """With several labels a row has no one weight: each output's gradients take it instead."""
    if params.scale_pos_weight == 1 or targets.label is None or len(targets.label) > 1:
        return weight
    return _product(np.where(targets.label[0] == 1, params.scale_pos_weight, 1.0), weight)


def with_class_weight(
    targets: Targets, classes: int, params: Params, collective: Collective
) -> Weights:
    if params.class_weight is None:
        return targets.weight
    (codes,) = checked_labels(targets, "class_weight", class_codes(classes), single=True)
    factors = np.ones(classes)
    if isinstance(params.class_weight, str):
        totals = weight_by_group(codes, classes, targets.weight, collective)
        np.divide(totals.sum() / np.count_nonzero(totals), totals, out=factors, where=totals > 0)
    else:
        for key, factor in params.class_weight.items():
            code = int(key) if isinstance(key, str) and key.isdecimal() else key  # as JSON has it
            if not isinstance(code, numbers.Real) or code not in range(classes):
                raise ParameterError(
                    f"class_weight names the class {key!r}, but the classes are 0 to {classes - 1}"
                )
            factors[int(float(code))] = factor
    return _product(factors[codes.astype(np.intp)], targets.weight)


def _product(factors: NDArray[np.float64], weight: Weights) -> NDArray[np.float64]:
    return factors if weight is None else np.multiply(factors, weight, out=factors)


def require_weight(total: float) -> float:
    if not total > 0:
        raise DataError("no row has any weight once class_weight and scale_pos_weight are applied")
    return total
