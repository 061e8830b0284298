"""Why a model predicts what it does: SHAP values, importance, dependence, plots and the report."""
