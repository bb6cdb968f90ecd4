"""The labels of draws."""

from typing import Any

import pandas as pd

from contirt.errors import ModelError, listed


def variable_name(label: str) -> str:
    """ArviZ 1 keeps variables in a tree, where a slash would part a path, so it gets a character that looks alike."""
    return label.replace("/", "\N{DIVISION SLASH}")


def columns_of(draws: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    """The draws of the parameters with these labels."""
    if unknown := [label for label in labels if not isinstance(label, str) or label not in draws.columns]:
        raise ModelError(f"No parameter is labelled {listed(unknown)}. Use the labels {listed(draws.columns, 4)}.")
    return draws[labels]
