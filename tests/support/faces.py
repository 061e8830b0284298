"""Training and predicting through every face, so that a test states its case once."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import hornbeam


def regression_data(rows=300, width=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + rng.normal(0, 0.1, rows)


def train_estimator(X, y, *, rounds=5, weight=None, base_margin=None, evals=(), **params):
    is_classifier = params.get("objective", "reg").startswith(("binary", "multi"))
    kind = hornbeam.XGBClassifier if is_classifier else hornbeam.XGBRegressor
    given = {"sample_weight": weight, "base_margin": base_margin, "eval_set": list(evals) or None}
    return kind(n_estimators=rounds, **params).fit(X, y, verbose=False, **given)


def train_native(X, y, *, rounds=5, weight=None, base_margin=None, evals=(), **params):
    reading = {name: params.pop(name) for name in ("missing", "feature_types") if name in params}
    patience = params.pop("early_stopping_rounds", None)
    data = hornbeam.DMatrix(X, y, weight=weight, base_margin=base_margin, **reading)
    watched = [(hornbeam.DMatrix(*pair, **reading), f"set{at}") for at, pair in enumerate(evals)]
    return hornbeam.train(
        params, data, rounds, evals=watched, early_stopping_rounds=patience, verbose_eval=False
    )


TRAINERS = {"estimator": train_estimator, "native": train_native}


def booster_of(model):
    return model if isinstance(model, hornbeam.Booster) else model.get_booster()


def rows_of(X, count=4):
    """The first few rows, each as a table of the same kind."""
    X = X.collect() if hasattr(X, "collect") else X
    X = X.tocsr() if hasattr(X, "tocsr") else X
    if isinstance(X, dict):
        rows = min(count, len(next(iter(X.values()))))
        return [{name: values[at : at + 1] for name, values in X.items()} for at in range(rows)]
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    return [X[at : at + 1] for at in range(min(count, rows))]


def _by_shap(estimator, X):
    shares = estimator.get_booster().predict(hornbeam.DMatrix(X), pred_contribs=True)
    return shares.sum(axis=-1)


PREDICTORS = {
    "estimator": lambda model, X: model.predict(X, output_margin=True),
    "matrix": lambda model, X: model.get_booster().predict(hornbeam.DMatrix(X), output_margin=True),
    "in place": lambda model, X: model.get_booster().inplace_predict(X, predict_type="margin"),
    "one row": lambda model, X: model.get_booster().predict_row(rows_of(X)[0], output_margin=True),
    "shap": _by_shap,
}


def agreed_margins(estimator, X):
    """The margins, once batch, one-row and SHAP predictions are seen to agree on them."""
    margins = PREDICTORS["estimator"](estimator, X)
    for face in ("matrix", "in place"):
        assert_array_equal(PREDICTORS[face](estimator, X), margins, face)
    scale = np.abs(margins).max(initial=0)
    assert_allclose(_by_shap(estimator, X), margins, rtol=0, atol=1e-5 * scale, err_msg="shap")
    for at, row in enumerate(rows_of(X)):
        for face in ("estimator", "one row"):
            alone = np.ravel(PREDICTORS[face](estimator, row))
            assert_allclose(alone, np.ravel(margins[at]), rtol=0, atol=1e-12 * scale, err_msg=face)
    return margins


def fitted_margins(X, y, new=None, **options):
    """Margins for `new`, or else `X`, that every way to train and to predict agrees on."""
    new = X if new is None else new
    margins = agreed_margins(train_estimator(X, y, **options), new)
    booster = train_native(X, y, **options)
    assert_array_equal(booster.inplace_predict(new, predict_type="margin"), margins, "native")
    return margins
