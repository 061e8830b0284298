"""What scikit-learn asks a fitted estimator about its input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class InputsOfBooster:
    """For an estimator that has `get_booster`."""

    @property
    def n_features_in_(self: Any) -> int:
        return int(self.get_booster().num_features())

    @property
    def feature_names_in_(self: Any) -> NDArray[np.object_]:
        names = self.get_booster().feature_names
        if names is None:
            raise AttributeError("feature_names_in_ is set only by a fit on named columns")
        return np.array(names, object)
