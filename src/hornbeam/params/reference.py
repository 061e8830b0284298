"""Writes docs/parameters.md: `python -m hornbeam.params.reference > docs/parameters.md`."""

from typing import Any

from hornbeam.params.parsing import SETTINGS, WITHOUT_EFFECT

# Each section runs from the parameter that it names to the next section's.
_SECTIONS = {
    "objective": "The loss",
    "learning_rate": "The trees",
    "target_statistics": "Derived features",
    "seed": "Sampling",
    "nthread": "Running",
}

_OPENING = """\
# Parameters

Every parameter below works in the `params` of `train` and `cv`, and as a keyword of the estimators.
`None` stands for the default. An unknown name or a value out of range is an error.
"""

_ESTIMATORS = """
## The estimators' own

| Name | Default | Meaning |
|---|---|---|
| `n_estimators` | `100` | Rounds to train. In `train` and `cv` it is `num_boost_round`, which defaults to 10. |
| `early_stopping_rounds` | unset | Stop after this many rounds without a better score. |
| `validation_fraction` | unset | Share of the rows held out for early stopping and callbacks when `fit` has no `eval_set`. Classes keep their shares, and queries stay whole. |
| `callbacks` | unset | A list of `TrainingCallback`s. |
| `missing` | `nan` | A value that stands for missing, besides NaN. It is saved with the model. |
| `feature_types` | unset | `"c"` marks a column of numbers as categorical, `"q"` as a quantity. |
| `importance_type` | `"gain"` | What `feature_importances_` measures: gain, weight, cover, total_gain or total_cover. |
"""  # noqa: E501


def _shown(default: Any) -> str:
    if default is None or default == ():
        return "unset"
    return f'`"{default}"`' if isinstance(default, str) else f"`{default}`"


def page() -> str:
    text = _OPENING
    for name, known in SETTINGS.items():
        if name in _SECTIONS:
            text += f"\n## {_SECTIONS[name]}\n\n| Name | Default | Values | Meaning |\n"
            text += "|---|---|---|---|\n"
        names = ", ".join(f"`{each}`" for each in (name, *known.aliases))
        text += f"| {names} | {_shown(known.default)} | {known.kind.description} | {known.help} |\n"
    ignored = ", ".join(f"`{name}`" for name in sorted(WITHOUT_EFFECT))
    return (
        f"{text}{_ESTIMATORS}\n## Accepted without effect\n\n"
        f"These settings of XGBoost's cannot change a Hornbeam model: {ignored}.\n\n"
        "`python -m hornbeam.params.reference` prints this page from the declarations.\n"
    )


if __name__ == "__main__":
    print(page(), end="")
