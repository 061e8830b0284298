"""Sizes past which input is refused before any memory is spent on it."""

from hornbeam.errors import DataError

MAX_FEATURES = 1 << 24
MAX_CATEGORIES = (1 << 16) - 1  # with the missing bin, a feature's bins fit in 16 bits
ID_SHARE = 2 / 3  # text that differs in more of the rows than this is taken for ids


def check_width(width: int) -> None:
    if width > MAX_FEATURES:
        raise DataError(f"the data has {width:,} features, and the limit is {MAX_FEATURES:,}")
