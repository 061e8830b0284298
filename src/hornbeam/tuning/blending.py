"""How much each kind of trees should count, judged on the held-out rows."""

from collections.abc import Sequence

import numpy as np

from hornbeam.data.targets import Targets
from hornbeam.objectives import metrics_for, objective_for
from hornbeam.runtime.collective import ALONE
from hornbeam.runtime.team import hire
from hornbeam.tuning.trials import Trial

_VOTES = 4


def blend_weights(trials: Sequence[Trial], held: Targets) -> list[float]:
    """Weights that sum to 1. Each trial has a vote, since a small difference in loss is mostly
    luck. Each further vote goes to the trial that helps the average so far the most."""
    if len(trials) == 1:
        return [1.0]
    metric = metrics_for(objective_for(trials[0].params))[-1]
    total = np.sum([trial.margin for trial in trials], axis=0)
    margin = np.empty_like(total)
    scorer, votes = metric.scorer(held, margin, ALONE), np.ones(len(trials))
    with hire(1) as team:
        for _ in range(_VOTES):
            losses = []
            for trial in trials:
                np.divide(total + trial.margin, votes.sum() + 1, out=margin)
                losses.append(-scorer(team) if metric.maximize else scorer(team))
            best = int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
            total += trials[best].margin
            votes[best] += 1
    votes[votes == 1] = 0  # what never helped is not worth training
    return list((votes / votes.sum()).tolist())
