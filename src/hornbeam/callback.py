"""The names of `xgboost.callback`."""

from hornbeam.native.callbacks import (
    EarlyStopping,
    EvalsLog,
    EvaluationMonitor,
    LearningRateScheduler,
    TrainingCallback,
    TrainingCheckPoint,
)

__all__ = [
    "EarlyStopping",
    "EvalsLog",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]
