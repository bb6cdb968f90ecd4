"""The code, in R and in Python, that takes a colleague from the raw table to a fit of an exported model."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from urllib.parse import quote

import numpy as np

from contirt.inference.solution import Solution
from contirt.model.listing import Variable, variables

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_.]{0,59}")
_RESERVED = re.compile(
    r"if|else|repeat|while|function|for|in|next|break|TRUE|FALSE|NULL|Inf|NaN|NA|NA_\w+_|START|eq\.\d+"
)
_UNSAFE = re.compile(r"[^\w .,:()\[\]/+\-?&=<>]")
_ROLES = ("group", "weights", "cluster")


def is_plain(name: object) -> bool:
    """Whether semopy, lavaan and R all read it as a name."""
    return isinstance(name, str) and bool(_PLAIN.fullmatch(name)) and not _RESERVED.fullmatch(name)


def safe_names(solution: Solution) -> dict[Variable, str]:
    """The user's name of each variable, or a generated one where semopy, lavaan or R would misread it."""
    factors, items, covariates = variables(solution.table)
    roles = solution.responses.persons.roles
    columns = [Variable(role, name) for role in _ROLES if (name := getattr(roles, role)) is not None]
    names: dict[Variable, str] = {}
    taken: set[str] = set()
    for variable in (*items, *covariates, *factors, *columns):
        name = variable.name
        if is_plain(name) and name not in taken:
            names[variable] = str(name)
            taken.add(str(name))
    for family in (items, covariates, factors, columns):
        for place, variable in enumerate(family, 1):
            if variable not in names:
                name = f"{variable.kind}_{place}"
                while name in taken:
                    name += "_"
                names[variable] = name
                taken.add(name)
    return names


def escaped(name: Hashable) -> str:
    """A name, percent-encoded. With no quote, backslash or line break, it stays inside any comment or string."""
    return _UNSAFE.sub(lambda found: quote(found[0], safe="", errors="replace").replace("~", "%7E"), str(name))


def number(value: float) -> str:
    """Every digit of a number, without an exponent, which semopy cannot read."""
    return np.format_float_positional(float(value) + 0.0, trim="-")


@dataclass(frozen=True)
class _Language:
    """Templates of the lines that both recipes share."""

    decode: str
    truths: tuple[str, str]
    vector: str
    column: str
    assign: str
    becomes: str
    numeric: str
    position: str
    dummy: str
    repeat: str

    def text(self, name: Hashable) -> str:
        text = escaped(name)
        return f'"{text}"' if text == str(name) else f'{self.decode}("{text}")'

    def value(self, value: Hashable) -> str:
        if isinstance(value, bool | np.bool_):
            return self.truths[int(value)]
        return number(float(value)) if isinstance(value, Real) and np.isfinite(float(value)) else self.text(value)

    def values(self, values: tuple[Hashable, ...]) -> str:
        return self.vector.format(", ".join(map(self.value, values)))

    def read(self, name: Hashable) -> str:
        return self.column.format(self.text(name))


_R = _Language(
    decode="URLdecode",
    truths=("FALSE", "TRUE"),
    vector="c({})",
    column="data[[{}]]",
    assign="z${} <- {}",
    becomes="<-",
    numeric="as.numeric({})",
    position="match({}, {})",
    dummy="as.numeric({} == {})",
    repeat="z <- z[rep(seq_len(nrow(z)), replace({0}, is.na({0}), 0)), ]",
)
_PYTHON = _Language(
    decode="unquote",
    truths=("False", "True"),
    vector="[{}]",
    column="data[{}]",
    assign='z["{}"] = {}',
    becomes="=",
    numeric="{}.astype(float)",
    position="match({}, {})",
    dummy='{}.map(lambda k: float(k == {}), na_action="ignore")',
    repeat="z = z.iloc[np.repeat(np.arange(len(z)), {0}.fillna(0).astype(int))].reset_index(drop=True)",
)


def _columns(solution: Solution, names: dict[Variable, str], language: _Language) -> list[str]:
    """The lines that fill the table `z` from `data`."""
    coding, roles = solution.responses.coding, solution.responses.persons.roles
    _, items, covariates = variables(solution.table)
    made: list[tuple[Variable, str]] = []
    products = solution.spec.syntax.products if solution.spec.syntax else {}
    lines = [
        f"{language.read(name)} {language.becomes} {' * '.join(map(language.read, parts))}"
        for name, parts in products.items()
    ]
    for place, item in enumerate(items):
        arguments = [number(values[place]) for values in (coding.low, coding.high, coding.margin)]
        if coding.unbounded[place]:
            arguments = []
        if codes := coding.missing_codes[place]:
            arguments.append(language.values(codes))
        call = f"{'plain' if coding.unbounded[place] else 'logit'}({', '.join([language.read(item.name), *arguments])})"
        made.append((item, "-" * int(coding.reverse[place]) + call))
    terms = []
    for column, levels in zip(roles.covariates.columns, roles.covariates.levels, strict=True):
        if levels is None:
            terms.append(language.numeric.format(language.read(column)))
        else:
            position = language.position.format(language.read(column), language.values(levels))
            terms += [language.dummy.format(position, level + 1) for level in range(1, len(levels))]
    made += zip(covariates, terms, strict=True)
    for variable in names:
        if variable.kind == "group":
            made.append((variable, language.position.format(language.read(roles.group), language.values(roles.groups))))
        elif variable.kind in _ROLES:
            made.append((variable, language.read(variable.name)))
    lines += [language.assign.format(names[variable], code) for variable, code in made]
    return lines if roles.frequencies is None else [*lines, language.repeat.format(language.read(roles.frequencies))]


def _has_plain(solution: Solution) -> bool:
    return bool(solution.responses.coding.unbounded.any())


def _of_kinds(names: dict[Variable, str], *kinds: str) -> tuple[str, ...]:
    return tuple(name for variable, name in names.items() if variable.kind in kinds)


def r_recipe(solution: Solution, names: dict[Variable, str]) -> list[str]:
    """R code that leaves the lavaan fit in `fit`."""
    responses = solution.responses
    items = _R.values(tuple(names[item] for item in variables(solution.table)[1]))
    call = 'fit <- lavaan::lavaan(readLines("model.txt"), meanstructure = TRUE, information = "observed",'
    if responses.moments:
        return [
            f"items <- {items}",
            call,
            "  sample.mean = setNames(mean, items), sample.cov = structure(cov, dimnames = list(items, items)),",
            f"  sample.nobs = {responses.nobs}, sample.cov.rescale = FALSE)",
        ]
    kept = [f"rowSums(!is.na(z[{items}])) > 0"]
    kept += [f"!is.na(z${name})" for name in _of_kinds(names, "covariate", "group")]
    options = ["data = z", f'estimator = "{"MLR" if solution.spec.se == "robust" else "ML"}"']
    if not responses.is_complete:
        options.append('missing = "ml"')
    for name in _of_kinds(names, "group"):
        options += [f'group = "{name}"', f"group.label = as.character(1:{len(solution.table.blocks)})"]
    for name in _of_kinds(names, "weights"):
        kept.append(f"z${name} > 0")
        options += [f'sampling.weights = "{name}"', 'sampling.weights.normalization = "group"']
    if responses.persons.stratum is None:  # else the codes may repeat between strata, which lavaan does not have
        options += [f'cluster = "{name}"' for name in _of_kinds(names, "cluster")]
    return [
        "logit <- function(x, low, high, margin, missing = NULL) {",
        "  x <- as.numeric(replace(x, x %in% missing, NA))",
        "  qlogis((pmin(pmax(x, low + margin), high - margin) - low) / (high - low))",
        "}",
        *["plain <- function(x, missing = NULL) as.numeric(replace(x, x %in% missing, NA))"] * _has_plain(solution),
        "z <- data.frame(row.names = seq_len(nrow(data)))",
        *_columns(solution, names, _R),
        f"z <- z[which({' & '.join(kept)}), ]",
        call,
        f"  {', '.join(options)})",
    ]


def python_recipe(solution: Solution, names: dict[Variable, str], starts_heading: str) -> list[str]:
    """Python code that leaves the fitted `semopy.Model` in `model`."""
    responses = solution.responses
    items = _PYTHON.values(tuple(names[item] for item in variables(solution.table)[1]))
    lines = ["from pathlib import Path", "from urllib.parse import unquote", "import numpy as np, pandas as pd, semopy"]
    if responses.moments:
        lines.append(f"cov = pd.DataFrame(np.asarray(cov), {items}, {items})")
        given = f"cov=cov, n_samples={responses.nobs}"
    else:
        lines += [
            "def logit(x, low, high, margin, missing=()):",
            "    x = x.astype(object).mask(x.isin(missing) | x.isna()).astype(float).clip(low + margin, high - margin)",
            "    return np.log((x - low) / (high - x))",
            *["def plain(x, missing=()): return x.mask(x.isin(missing)).astype(float)"] * _has_plain(solution),
            "def match(x, levels):",
            "    return x.astype(object).map({level: k for k, level in enumerate(levels, 1)})",
            "data = data.rename(columns=str)",
            "z = pd.DataFrame(index=data.index)",
            *_columns(solution, names, _PYTHON),
            f'z = z.dropna(subset={items}, how="all")',
        ]
        if covariates := _of_kinds(names, "covariate"):
            lines.append(f"z = z.dropna(subset={_PYTHON.values(covariates)})")
        given = "z"
        for name in _of_kinds(names, "weights") if responses.is_complete else ():
            lines += [
                f'z = z[z["{name}"] > 0]',
                f"observed = {_PYTHON.values(_of_kinds(names, 'item', 'covariate'))}",
                f'cov = pd.DataFrame(np.cov(z[observed].T, ddof=0, aweights=z["{name}"]), observed, observed)',
            ]
            given = "cov=cov, n_samples=len(z)"
    return [
        *lines,
        'text = Path("model.txt").read_text("utf-8")',
        "model = semopy.Model(text)",
        f'model.description = text[: text.rindex("{starts_heading}")]  # calc_stats cannot read them',
        f'model.fit({given}, options={{"ftol": 1e-13, "maxiter": 1000}})',
    ]
