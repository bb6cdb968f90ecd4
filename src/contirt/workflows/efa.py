"""Exploratory factor analysis."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from contirt.arrays import Seed
from contirt.data.coding import UNBOUNDED
from contirt.data.columns import as_frame, as_names, locate
from contirt.data.responses import Responses
from contirt.diagnostics.parallel_analysis import eigenvalues
from contirt.errors import ModelError, require_choice, require_count, seeded, warn
from contirt.estimation.checks import check_sizes
from contirt.estimation.estimate import estimate
from contirt.estimation.verdict import cautions
from contirt.estimators.options import read_data, read_se
from contirt.model.parser import Statement
from contirt.model.rotation import CRITERIA, Rotation
from contirt.model.spec import EXPLORATORY, Spec
from contirt.model.syntax import Syntax
from contirt.model.table import MOST_FACTORS
from contirt.results import Fit
from contirt.workflows.common import printed

if TYPE_CHECKING:
    from contirt.output.plots.exploratory import ExploratoryPlots

MOST_ITEMS = 200
_MEASURES = ("chisq", "df", "pvalue", "cfi", "rmsea", "srmr", "aic", "bic")
_ROBUST = ("chisq_scaled", "pvalue_scaled", "cfi_robust", "rmsea_robust")


@dataclass(frozen=True, eq=False, repr=False)
class Exploration:
    """What `ct.efa` returns.

    Attributes
    ----------
    table
        By number of factors: `chisq df pvalue cfi rmsea srmr aic bic`; with robust errors `chisq_scaled pvalue_scaled
        cfi_robust rmsea_robust`; and that row of `eigenvalues`.
    eigenvalues
        Each `eigenvalue` of the correlations, and the `parallel` one that unrelated items exceed in 5% of samples.
    suggested
        How many leading eigenvalues exceed their parallel ones. It need not be among those that were fitted.
    fits
        The rotated fit for each number of factors.
    notes
        What a reader must know of any of them.
    """

    table: pd.DataFrame
    eigenvalues: pd.DataFrame
    suggested: int
    fits: dict[int, Fit]
    rotation: str
    notes: tuple[str, ...]

    @property
    def plot(self) -> ExploratoryPlots:
        """`plot.scree(ax=None)` and `plot.loadings(ax=None, factors=)`."""
        from contirt.output.plots.exploratory import ExploratoryPlots

        return ExploratoryPlots(self.eigenvalues, self.suggested, {k: fit.loadings for k, fit in self.fits.items()})

    def __repr__(self) -> str:
        tests = _ROBUST if _ROBUST[0] in self.table else ("chisq", "pvalue", "cfi", "rmsea")
        table = self.table[["df", *tests, "bic", "eigenvalue", "parallel"]].astype({"df": "Int64"})
        notes = [f"Parallel analysis suggests {self.suggested}.", *self.notes]
        return printed(f"Exploratory factors, with {self.rotation} rotation", table, notes)


def efa(
    data: Any,
    *,
    bounds: Any = None,
    factors: Any = (1, 2, 3),
    rotation: str = "geomin",
    items: Any = None,
    reverse: Any = None,
    missing_codes: Any = None,
    step: Any = None,
    binary: Any = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    boundary: str = "auto",
    rounding: bool | str = "auto",
    se: str | None = None,
    random_state: Seed = 0,
) -> Exploration:
    """Fit and rotate exploratory factors by maximum likelihood, and suggest their number by parallel analysis.

    The options that are not listed here are those of `ct.crm`.

    Parameters
    ----------
    bounds
        As in `ct.crm`. Among `items`, one that a dict does not name is used as it is, and `{}` takes all so.
    factors
        A number of factors, or several.
    rotation
        `"geomin"` or `"oblimin"`, which are oblique, or `"varimax"`, each with lavaan's defaults.
    random_state
        The seed of the starts and of the parallel analysis.
    """
    require_choice("rotation", rotation, CRITERIA)
    counts, rng = list[Any](as_names(factors)), seeded(random_state)
    for count in counts or [None]:
        require_count("factors", count)
    if isinstance(bounds, Mapping | pd.Series) and not isinstance(data, Responses):
        locate(list(bounds.keys()), as_frame(data).columns, "bounds=")
        bounds = dict.fromkeys(as_names(items), UNBOUNDED) | dict(bounds.items()) or UNBOUNDED
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    read = read_data(data, None, EXPLORATORY, (), items=items, **design, **coding)
    responses = read.treated(boundary, rounding, None, None).responses
    _check(responses, max(map(int, counts)))
    spec = Spec(preset=EXPLORATORY, se=read_se(se, responses, EXPLORATORY), seed=int(rng.integers(2**63)))

    fits, failures = dict[int, Fit](), dict[int, ModelError]()
    for count in (numbers := sorted({*map(int, counts)})):
        try:
            fits[count] = Fit(estimate(responses, _with_factors(spec, responses, Rotation(rotation, count))))
        except ModelError as error:
            failures[count] = error
    if not fits:
        raise failures[numbers[0]]
    observed, parallel = eigenvalues(responses, rng)
    suggested = int(np.argmin(np.append(observed > parallel, False)))
    notes = [f"With {count}, there is no fit. {error}" for count, error in failures.items()]
    notes += [f"With {count}: {caution}" for count, fit in fits.items() for caution in cautions(fit.solution)]
    for count in fits.keys() & ({suggested} if len(numbers) > 1 else {*numbers}):  # too many are expected to misbehave
        for caution in cautions(fits[count].solution):
            warn(caution)
    scree = pd.DataFrame(
        {"eigenvalue": observed, "parallel": parallel}, pd.RangeIndex(1, len(observed) + 1, name="factors")
    )
    measures = pd.DataFrame({count: fit.fit_measures() for count, fit in fits.items()}).T
    table = measures[[name for name in (*_MEASURES, *_ROBUST) if name in measures]].reindex(
        pd.Index(numbers, name="factors")
    )
    return Exploration(table.join(scree), scree, suggested, fits, rotation, tuple(notes))


def _check(responses: Responses, factors: int) -> None:
    check_sizes(responses)
    roles, size = responses.persons.roles, len(responses.coding.items)
    if roles.group is not None or roles.covariates.columns or roles.class_covariates.columns:
        raise ModelError("ct.efa takes no groups or covariates. Make the Responses without them.")
    if size > MOST_ITEMS:
        raise ModelError(
            f"ct.efa takes at most {MOST_ITEMS} items, and the data has {size:,}. Choose some with items=."
        )
    most = max(k for k in range(min(size, MOST_FACTORS) + 1) if (size - k) ** 2 >= size + k or not k)
    if factors > most:
        raise ModelError(f"factors= has {factors}, and {size} items support at most {most}. Use fewer, or more items.")


def _with_factors(spec: Spec, responses: Responses, rotation: Rotation) -> Spec:
    items, prefix = responses.coding.items, "f"
    while any(f"{prefix}{k + 1}" in items for k in range(rotation.factors)):
        prefix += "_"
    factors = tuple(f"{prefix}{k + 1}" for k in range(rotation.factors))
    lines = {factor: f"{factor} =~ every item" for factor in factors}
    statements = tuple(Statement(factor, "=~", item, lines[factor]) for factor in factors for item in items)
    syntax = Syntax(statements, factors, {}, {}, (), "\n".join(lines.values()), items, frozenset(items), (), ())
    preset = replace(spec.preset, orthogonal=rotation.is_orthogonal)
    return replace(spec, syntax=syntax, preset=preset, rotation=rotation)
