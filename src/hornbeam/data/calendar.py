"""The parts of a date, in the Gregorian calendar."""

import numpy as np

from hornbeam.runtime.jit import helper

MONTH, DAY_OF_MONTH, DAY_OF_YEAR, WEEKDAY, HOUR = range(5)

_DAYS_IN_400_YEARS = 146_097
_FROM_MARCH_OF_YEAR_0 = 719_468  # days, to 1970
_LATEST = 2.0**60  # seconds


@helper
def calendar_part(seconds: float, offset: float, part: int) -> float:
    """Of a time `seconds + offset` from 1970. Monday is 0, and an hour includes its minutes."""
    whole = np.floor(seconds) + offset
    if not abs(whole) < _LATEST:
        return np.nan
    minutes = int(whole) // 60
    days = minutes // 1440
    if part == HOUR:
        return (minutes - days * 1440) / 60
    if part == WEEKDAY:
        return float((days + 3) % 7)
    # Years that begin in March end with their leap day.
    day = (days + _FROM_MARCH_OF_YEAR_0) % _DAYS_IN_400_YEARS
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    if part == MONTH:
        return float((month + 2) % 12 + 1)
    if part == DAY_OF_MONTH:
        return float(day - (153 * month + 2) // 5 + 1)
    is_leap = year % 4 == 0 and (year % 100 != 0 or year == 0)
    return float(day - 305 if month >= 10 else day + 60 + is_leap)
