"""Pictures of a model. Each draws on `ax`, or on a new figure of a fitting size, and returns it."""

from hornbeam.explain.plots.attribution import plot_shap_summary, plot_waterfall
from hornbeam.explain.plots.effects import plot_partial_dependence
from hornbeam.explain.plots.training import plot_importance, plot_learning_curve
from hornbeam.explain.plots.tree import plot_tree

__all__ = [
    "plot_importance",
    "plot_learning_curve",
    "plot_partial_dependence",
    "plot_shap_summary",
    "plot_tree",
    "plot_waterfall",
]
