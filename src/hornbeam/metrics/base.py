"""What the trainer asks of a metric."""

import abc
from collections.abc import Callable

from hornbeam.data.targets import Targets
from hornbeam.runtime.collective import Collective
from hornbeam.runtime.spans import F64x2
from hornbeam.runtime.team import Team

Scorer = Callable[[Team], float]


class Metric(abc.ABC):
    name: str  # as log lines show it
    maximize: bool

    @abc.abstractmethod
    def scorer(self, targets: Targets, margin: F64x2, collective: Collective) -> Scorer:
        """Bind an evaluation set's margins, (outputs, rows). The scorer reads them as they are."""
