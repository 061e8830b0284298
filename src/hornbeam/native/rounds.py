"""The round loop. Every way of training runs this one."""

from collections.abc import Callable, Iterable
from typing import Any

from hornbeam.errors import ParameterError
from hornbeam.native.callbacks import (
    EarlyStopping,
    EvaluationMonitor,
    History,
    TrainingCallback,
)

_HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


class RoundLoop:
    """Callbacks may be of any class that has some of `TrainingCallback`'s methods."""

    def __init__(
        self,
        rounds: int,
        callbacks: Iterable[Any] | None = None,
        verbose: bool | int | None = None,
        early_stopping_rounds: int | None = None,
        maximize: bool | None = None,
        show_stdv: bool = False,
    ) -> None:
        if not hasattr(rounds, "__index__") or rounds < 0:
            raise ParameterError(
                f"n_estimators or num_boost_round must be an integer from 0, not {rounds!r}"
            )
        self.rounds = rounds
        self.callbacks = list({id(each): each for each in callbacks or ()}.values())
        for each in self.callbacks:
            if isinstance(each, type) or not any(hasattr(each, hook) for hook in _HOOKS):
                raise TypeError(f"a callback must be an instance of TrainingCallback, not {each!r}")
        if verbose:
            self.callbacks.append(EvaluationMonitor(period=verbose, show_stdv=show_stdv))
        if early_stopping_rounds:
            self.callbacks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
        self.stopped_early = False

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        """Without the inherited ones that do nothing: a round can take only microseconds."""
        idle = getattr(TrainingCallback, name)
        hooks = [getattr(each, name) for each in self.callbacks if hasattr(each, name)]
        return [hook for hook in hooks if getattr(hook, "__func__", None) is not idle]

    def run(
        self,
        model: Any,
        boost: Callable[[], None],
        evaluate: Callable[[], Iterable[tuple[str, str, Any, bool | None]]],
        history: History,
    ) -> None:
        """Boost and evaluate in turn, filling `history`, until the end or a callback says stop."""
        for hook in self._hooks("before_training"):
            if hasattr(model, "cvfolds") or not _mistakes_us_for_cv(hook):
                _checked(hook(model), model, hook)
        before, after = self._hooks("before_iteration"), self._hooks("after_iteration")
        self.stopped_early = True
        for epoch in range(self.rounds):
            for hook in before:
                if hook(model, epoch, history):
                    return
            boost()
            for data, metric, value, maximize in evaluate():
                try:
                    history[data][metric].append(value)
                except KeyError:
                    history.setdefault(data, {})[metric] = [value]
                    history.directions[metric] = maximize
            stop = False
            for hook in after:
                if hook(model, epoch, history):
                    stop = True
            if stop:
                return
        self.stopped_early = False

    def finish(self, model: Any) -> Any:
        """The model as the callbacks leave it."""
        for hook in self._hooks("after_training"):
            model = _checked(hook(model), model, hook)
        return model


def _mistakes_us_for_cv(hook: Callable[..., Any]) -> bool:
    """Optuna's pruning callback takes any model but XGBoost's own Booster for `cv`'s folds."""
    return getattr(hook, "__qualname__", "") == "XGBoostPruningCallback.before_training"


def _checked(returned: Any, model: Any, hook: Callable[..., Any]) -> Any:
    if not isinstance(returned, type(model)):
        raise TypeError(f"{getattr(hook, '__qualname__', hook)} must return the model")
    return returned
