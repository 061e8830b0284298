"""A model whose every name would mean something to HTML, Matplotlib or a terminal."""

from hornbeam.data.schema import Column, Schema
from hornbeam.params import Params
from tests.support.forests import random_model

NAMES = ("<script>a()</script>", r"$\nope{$ & more", "_hidden", '"><img src=x>', "面积\x00\n")
CATEGORIES = ("$5^$", "</text><b>", "_a")
CLASSES = ("$x_$", "<i>&amp;", "_c")


def oddly_named_model(outputs=1):
    schema = Schema(len(NAMES), NAMES, {2: Column("category", CATEGORIES)})
    objective = "multi:softprob" if outputs > 1 else "binary:logistic"
    return random_model(
        width=len(NAMES),
        rounds=3,
        outputs=outputs,
        categories={2: len(CATEGORIES)},
        schema=schema,
        params=Params(objective=objective, num_class=outputs * (outputs > 1), max_depth=4),
        classes=CLASSES[: max(outputs, 2)],
        history={"_train": {"<u>$m^$": [3.0, 2.0, 1.0]}, "$_$": {"<u>$m^$": [3.0, 2.0, 2.5]}},
        best_round=1,
    )
