"""Numbers, names and lists as the report's sentences and tables give them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from unicodedata import bidirectional

import numpy as np
from numpy.typing import ArrayLike

from contirt.output.plots.canvas import as_text

LEVEL = 0.05  # of every test that the report itself judges


def when(condition: object, text: str) -> str:
    """The text, or nothing."""
    return text if condition else ""


def quoted(name: Hashable) -> str:
    """A user's name within a sentence. One that runs from right to left is kept from reordering its neighbours."""
    text = as_text(name)
    return f"“\u2068{text}\u2069”" if any(bidirectional(letter) in ("R", "AL") for letter in text) else f"“{text}”"


def joined(phrases: Iterable[str], most: int = 8) -> str:
    """With commas and a last "and"."""
    every = list(phrases)
    if len(every) > most + 1:
        every[most:] = [f"{len(every) - most:,} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def named(names: Iterable[Hashable], most: int = 8) -> str:
    """Several of the user's names."""
    return joined(map(quoted, names), most)


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Such as "1 item" and "2 items"."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def opening(text: str) -> str:
    """At the start of a sentence or a cell."""
    return text[:1].upper() + text[1:]


def number(value: float, digits: int = 2) -> str:
    """Empty if there is none."""
    return f"{value:z,.{digits}f}".replace("-", "−") if np.isfinite(value) else ""


def digits_for(sizes: ArrayLike, least: int = 2) -> int:
    """The decimals that show two figures of a typical one of these."""
    sizes = abs(np.atleast_1d(np.asarray(sizes, dtype=float)))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return int(np.clip(1 - np.floor(np.log10(np.median(sizes))), least, 8)) if len(sizes) else least


def amount(value: float) -> str:
    """A number in the user's units, whatever their size."""
    return number(value, digits_for(value, 1))


def percent(share: float, digits: int = 0) -> str:
    """Never rounded to none or all, unless it is."""
    least = 10.0**-digits / 100
    if 0 < share < least / 2:
        return f"<{least:.{digits}%}"
    if 1 - least / 2 < share < 1:
        return f">{1 - least:.{digits}%}"
    return f"{share:.{digits}%}" if np.isfinite(share) else ""


def numbers(values: ArrayLike, digits: int = 2) -> list[str]:
    """A column."""
    return [number(value, digits) for value in np.asarray(values, dtype=float)]


def percents(shares: ArrayLike, digits: int = 0) -> list[str]:
    """A column."""
    return [percent(share, digits) for share in np.asarray(shares, dtype=float)]


def pvalues(values: ArrayLike) -> list[str]:
    """A column."""
    return list(map(_pvalue, np.asarray(values, dtype=float)))


def _pvalue(value: float) -> str:
    """One that is under the level is never rounded up to it."""
    if value < 0.001:
        return "<0.001"
    return f"<{LEVEL:.3f}" if value < LEVEL <= round(value, 3) else number(value, 3)


def bracketed(texts: Iterable[str], additions: Iterable[str]) -> list[str]:
    """A column of two in one."""
    return [text + when(text and more, f" ({more})") for text, more in zip(texts, additions, strict=True)]


def estimates(values: ArrayLike, errors: ArrayLike, digits: ArrayLike = 2) -> list[str]:
    """A column, with standard errors in brackets. `digits` may differ by row."""
    rows = list(zip(*np.broadcast_arrays(values, errors, digits), strict=True))
    return bracketed(
        (number(value, own) for value, _, own in rows),
        ("fixed" if error == 0 else number(error, own) for _, error, own in rows),
    )


def interval(lower: float, upper: float, digits: int = 2) -> str:
    """Empty unless it has a width."""
    return f"{number(lower, digits)} to {number(upper, digits)}" if -np.inf < lower < upper < np.inf else ""


def intervals(lower: ArrayLike, upper: ArrayLike, digits: int = 2) -> list[str]:
    """A column."""
    return [interval(low, high, digits) for low, high in zip(np.asarray(lower), np.asarray(upper), strict=True)]


def with_interval(lower: float, upper: float, digits: int = 2) -> str:
    """What follows an estimate in a sentence, if it has an interval."""
    return f" (95% interval {text})" if (text := interval(lower, upper, digits)) else ""


def stated_test(statistic: float, df: float, pvalue: float) -> str:
    """A χ² test, for brackets."""
    return f"χ² = {number(statistic, 1)}, df = {df:,.0f}, {stated_p(pvalue)}"


def stated_p(pvalue: float) -> str:
    """A p-value that no line breaks."""
    text = _pvalue(pvalue)
    return f"p\u00a0{'<' if '<' in text else '='}\u00a0{text.lstrip('<')}"
