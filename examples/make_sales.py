"""Writes sales.csv, a made-up table of what a chain's shops took in a day."""

import csv
import datetime
from pathlib import Path

import numpy as np

ROWS = 2000
REGIONS = {"North": 0.9, "South": 1.0, "East": 1.1, "West": 1.3}
FORMATS = {"kiosk": 7.0, "high street": 14.0, "retail park": 22.0}  # what a visitor spends
WEATHER = {"sun": 1.1, "cloud": 1.0, "rain": 0.75}


def sale(number: int, rng: np.random.Generator) -> dict[str, object]:
    day = int(rng.integers(730))
    region, shop, weather = (
        str(rng.choice(list(levels))) for levels in (REGIONS, FORMATS, WEATHER)
    )
    visitors, staff = int(rng.lognormal(5.3, 0.4)), int(rng.integers(2, 9))
    discount, advertising = rng.choice([0, 0, 5, 10, 20, 30]), rng.gamma(2, 40)
    served = min(visitors, 70 * staff)
    appeal = (1 + discount / 40) * (1 - discount / 100) * (1 + 0.2 * np.tanh(advertising / 100))
    outdoors = WEATHER[weather] if shop != "retail park" else 1
    takings = served * FORMATS[shop] * REGIONS[region] * appeal * outdoors * (1 + day / 3000)
    return {
        "receipt": f"S-{number:04}",
        "date": datetime.date(2024, 1, 1) + datetime.timedelta(day),
        "region": region,
        "shop": shop,
        "weather": weather,
        "visitors": visitors,
        "staff": staff,
        "discount": discount,
        "advertising": "" if rng.random() < 0.05 else round(advertising, 2),
        "revenue": round(takings * rng.lognormal(0, 0.06), 2),
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    rows = [sale(number + 1, rng) for number in range(ROWS)]
    with Path(__file__).with_name("sales.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
