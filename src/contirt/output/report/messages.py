"""What a reader can use of the notes and warnings that were written for the analyst: the facts, without the code."""

from __future__ import annotations

import re
from ast import literal_eval
from collections.abc import Callable, Iterable

from contirt.output.report.words import opening, quoted

_NAME = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")  # as `errors.shown` writes one
_CODE = re.compile(r"\w\(\)|\w=|\bct\.|\w_\w|\bchisq\b")
_SLOT = "\x00"
_WORDS = {"chi2 and the indices built on it": "the usual test and indices", "chi2": "χ²", "theta": "the score"}


def plain_sentences(message: str, rename: Callable[[str], str] = str) -> list[str]:
    """Its sentences. One that has code is cut at the colon before that, or else left out."""
    names = iter(quoted(rename(literal_eval(name))) for name in _NAME.findall(message))
    found = []
    for sentence in re.split(r"(?<=\.) +", _NAME.sub(_SLOT, message)):
        own = [next(names) for _ in range(sentence.count(_SLOT))]
        if _CODE.search(sentence):
            sentence = sentence.partition(": ")[0] + "."
        if sentence and not _CODE.search(sentence):
            first, *rest = re.sub("|".join(_WORDS), lambda word: _WORDS[word[0]], sentence).split(_SLOT)
            first = first if first.startswith("χ") else opening(first)
            found.append(first + "".join(name + text for name, text in zip(own, rest, strict=False)))
    return found


def permutations_in(notes: Iterable[str]) -> int:
    """How many a result's notes say that it ran, which it keeps nowhere else."""
    found = re.search(r"from ([\d,]+) permutations", " ".join(notes))
    return int(found[1].replace(",", "")) if found else 0


def cause(warning: str, rename: Callable[[str], str] = str) -> str:
    """The clause that a warning opens with, before its consequences and its remedy."""
    masked = _NAME.sub(lambda name: _SLOT * len(name[0]), warning)
    end = re.search(r" \(a Heywood case\)|, so |\.(?: |$)|$", masked)
    return " ".join(plain_sentences(warning[: end.start() if end else None] + ".", rename))
