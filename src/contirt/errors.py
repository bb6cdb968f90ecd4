"""Exceptions and warnings."""

import warnings
from collections.abc import Iterable
from inspect import currentframe
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = str(Path(__file__).parent)


class DataError(ValueError):
    """The input cannot be used as it is. The message names the cause and the remedy."""


class ModelError(ValueError):
    """The model cannot be fitted, or cannot give what was asked of it."""


class ContirtWarning(UserWarning):
    """Base of every warning that contirt gives."""


class ConvergenceWarning(ContirtWarning):
    """Estimation or sampling stopped short of a trustworthy answer."""


class HeywoodWarning(ContirtWarning):
    """A variance reached zero, or factors became perfectly correlated."""


def warn(warning: ContirtWarning) -> None:
    """Give `warning` at the user's line that led to it."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def shown(value: object) -> str:
    """A name or value as a message shows it: text in quotes, NumPy scalars as plain numbers."""
    return repr(str(value)) if isinstance(value, str) else str(value)


def listed(values: Iterable[object], most: int = 8) -> str:
    """The first few of `values`, for a message."""
    texts = [shown(value) for value in values]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse an option's value unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{option}={shown(value)} is not known. Use one of {listed(choices)}.")


def require_count(option: str, value: object, least: int = 1) -> None:
    """Refuse an option's value unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ModelError(f"{option}={shown(value)} cannot be used. Give a whole number of at least {least}.")


def require_level(level: Any) -> None:
    """Refuse a level of an interval or a test that is not a probability."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ModelError(
            f"level={shown(level)} is not between 0 and 1. Give 0.95 for a 95% interval, or 0.05 for a test at 5%."
        )


def require_flag(option: str, value: object) -> None:
    """Refuse an option's value unless it is True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ModelError(f"{option}= takes True or False here, not a {type(value).__name__}. Give one of those.")


def seeded(random_state: Any) -> np.random.Generator:
    """The generator that a `random_state=` option stands for."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ModelError(
            f"random_state={shown(random_state)} cannot be used. Give a whole number from 0, or a NumPy Generator."
        ) from None


def seeded_apart(random_state: Any) -> np.random.Generator:
    """A generator for draws about persons, whom the seed's own stream may have simulated."""
    return np.random.default_rng(seeded(random_state).integers(2**63))
