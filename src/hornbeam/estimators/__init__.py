"""The scikit-learn interface."""

from hornbeam.estimators.classifier import XGBClassifier
from hornbeam.estimators.model import XGBModel
from hornbeam.estimators.ranker import XGBRanker
from hornbeam.estimators.regressor import XGBRegressor

__all__ = ["XGBClassifier", "XGBModel", "XGBRanker", "XGBRegressor"]
