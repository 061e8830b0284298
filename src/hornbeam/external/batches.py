"""A batch of rows as the user gives it, and the iterator that gives them."""

import abc
import dataclasses
import difflib
from collections.abc import Callable, Iterator
from typing import Any

from hornbeam.errors import DataError
from hornbeam.external.cache import Folders


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """The arguments of `DMatrix`, for some of the rows."""

    data: Any
    label: Any = None
    weight: Any = None
    base_margin: Any = None
    group: Any = None
    qid: Any = None
    label_lower_bound: Any = None
    label_upper_bound: Any = None
    feature_names: Any = None
    feature_types: Any = None
    feature_weights: Any = None


class DataIter(abc.ABC):
    """Data in batches, for `QuantileDMatrix` and `ExtMemQuantileDMatrix`.

    A subclass defines `next` and `reset`. It is read at least twice, and must give the same batches
    each time. `cache_prefix` is a folder for the cache, or a list of them. The other arguments are
    XGBoost's, and change nothing.
    """

    cache_prefix: Folders = None

    def __init__(
        self,
        cache_prefix: Folders = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix

    @abc.abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abc.abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=X, label=y, ...)` and return True; at the end, return False."""

    def __hornbeam_matrix__(self, is_quantile: bool) -> type:
        """What `DMatrix(self)` and `QuantileDMatrix(self)` make."""
        from hornbeam.external.matrix import ExtMemQuantileDMatrix, MatrixInPieces

        return MatrixInPieces if is_quantile else ExtMemQuantileDMatrix


def batches_of(iterator: DataIter) -> Iterator[Batch]:
    given: list[Batch] = []
    known = [field.name for field in dataclasses.fields(Batch)]

    def input_data(*, data: Any, **fields: Any) -> None:
        for name in fields.keys() - known:
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            raise TypeError(f"input_data takes no {name!r}; did you mean {nearest!r}?")
        given.append(Batch(data, **fields))

    iterator.reset()
    while True:
        has_more = iterator.next(input_data)
        if len(given) != bool(has_more):
            raise DataError(
                f"{type(iterator).__name__}.next called input_data {len(given)} times and returned "
                f"{has_more!r}: it must call it once and return True, or else return False"
            )
        if not has_more:
            break
        yield given.pop()
    iterator.reset()
