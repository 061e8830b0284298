"""Draw the plots of docs/guide.md: python examples/ensemble_plots.py [folder]"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_friedman1

from hornbeam import ensemble

COLOURS = ("#2f6fb3", "#d9642b", "#1b9e77")


def wave():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 6, (200, 1))
    return X, np.sin(X[:, 0]) + rng.normal(0, 0.3, 200)


def fits(X, y, models):
    """A panel for each model, with its error against the true curve."""
    grid = np.linspace(0, 6, 600)[:, None]
    figure, panels = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    for panel, (title, model) in zip(panels, models.items(), strict=True):
        curve, truth = model.fit(X, y).predict(grid), np.sin(grid[:, 0])
        panel.scatter(X, y, s=6, color="#b5bbc4")
        panel.plot(grid, truth, "--", color="black", linewidth=0.8, label="truth")
        panel.plot(grid, curve, color=COLOURS[0], label="fit")
        panel.set(title=f"{title}: error {np.mean((curve - truth) ** 2):.3f}", xlabel="x")
    panels[0].set_ylabel("y")
    panels[0].legend(frameon=False)
    return figure


def bagging():
    models = {
        "A tree of depth 2": ensemble.DecisionTreeRegressor(max_depth=2),
        "A full tree": ensemble.DecisionTreeRegressor(),
        "200 bagged full trees": ensemble.RandomForestRegressor(200, random_state=0),
    }
    return fits(*wave(), models)


def residual_boosting():
    settings = {"init": "zero", "max_leaf_nodes": 2, "learning_rate": 0.1}
    models = {
        f"{count} stumps": ensemble.GradientBoostingRegressor(n_estimators=count, **settings)
        for count in (3, 20, 150)
    }
    return fits(*wave(), models)


def losses():
    X, y = wave()
    y[::16] += 3
    models = {
        name: ensemble.GradientBoostingRegressor(loss=loss, alpha=0.8, max_depth=2)
        for name, loss in [
            ("Squared", "squared_error"),
            ("Absolute", "absolute_error"),
            ("Huber", "huber"),
        ]
    }
    return fits(X, y, models)


def error_by_trees():
    """Friedman's first problem, in which two of the features act together."""
    X, y = make_friedman1(6000, noise=1, random_state=0)
    boosting = {"n_estimators": 1000, "learning_rate": 0.05}
    models = {
        "Boosted stumps": ensemble.GradientBoostingRegressor(max_depth=1, **boosting),
        "Boosted trees of depth 2": ensemble.GradientBoostingRegressor(max_depth=2, **boosting),
        "Random forest": ensemble.RandomForestRegressor(1000, max_features=0.5, random_state=0),
    }
    figure, panel = plt.subplots(figsize=(7, 4), layout="constrained")
    for colour, (name, model) in zip(COLOURS, models.items(), strict=True):
        stages = model.fit(X[:1000], y[:1000]).staged_predict(X[1000:])
        errors = [np.mean((predicted - y[1000:]) ** 2) for predicted in stages]
        panel.plot(np.arange(1, 1001), errors, color=colour, label=name)
    panel.axhline(1, color="black", linestyle="--", linewidth=0.8, label="Noise")
    panel.set(xlabel="Trees", ylabel="Mean squared test error", ylim=(0, 10), xlim=(0, 1000))
    panel.legend(frameon=False)
    return figure


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    plt.rcParams.update(
        {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11}
    )
    for draw in (bagging, residual_boosting, losses, error_by_trees):
        draw().savefig(folder / f"guide-{draw.__name__.replace('_', '-')}.png", dpi=90)
