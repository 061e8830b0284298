"""MadaBoost (Domingo and Watanabe, 2000): AdaBoost, but no row outgrows its starting weight."""

import math

import numpy as np

from hornbeam.ensemble.base import Fitted, Random, estimator
from hornbeam.ensemble.learner import Sample
from hornbeam.ensemble.weak import TwoClassVoter, Voters


@estimator
class MadaBoostClassifier(TwoClassVoter):
    """A weighted vote of stumps for two classes, in which mislabelled rows cannot take over.

    It stops before `n_estimators` at a tree that is perfect, or no better than chance.
    """

    learning_rate: float = 1.0

    def _fit(self, sample: Sample, random: Random) -> Fitted:
        lead = np.zeros(sample.rows)  # of the votes for each row's own class over the other
        with Voters(sample, self._rules(), random) as voters:
            for _ in range(self.n_estimators):
                excess = np.where(sample.weight > 0, np.maximum(lead, 0), np.inf)
                is_wrong, error = voters.fit(sample.weight * np.exp(excess.min() - excess))
                if error == 0:
                    voters.admit(1.0, error)
                if not 0 < error < 0.5:
                    break
                say = self.learning_rate * math.log((1 - error) / error) / 2
                voters.admit(say, error)
                lead += say * (1 - 2.0 * is_wrong)
            return voters.vote()
