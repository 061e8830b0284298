"""scikit-learn's own checks, less some that it expects its namesakes to fail too."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

from tests.support.ensembles import KINDS, small

RESAMPLERS = ("AdaBoostRegressor", "RandomForestClassifier", "RandomForestRegressor")
BOOTSTRAP_FAILURES = {
    f"check_sample_weight_equivalence_on_{data}_data": "a draw by weight is not one of repeats"
    for data in ("dense", "sparse")
}


@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_checks(kind):
    model = small(kind)
    expected = BOOTSTRAP_FAILURES if kind.__name__ in RESAMPLERS else None
    results = check_estimator(model, expected_failed_checks=expected, on_skip=None, on_fail=None)
    assert len(results) > 40
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
