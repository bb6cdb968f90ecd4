"""How much a fit's results owe to its treatment of the bounds, and to the maximum that was assumed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from contirt.arrays import Array, outer
from contirt.data.coding import BOUNDARIES
from contirt.data.columns import as_names
from contirt.data.responses import Responses
from contirt.data.treatment import treated
from contirt.diagnostics.classification import Classification
from contirt.errors import DataError, ModelError, require_choice, shown
from contirt.estimation.estimate import estimate
from contirt.estimation.verdict import cautions
from contirt.families import Family
from contirt.inference.quantities import Quantities
from contirt.inference.solution import Solution
from contirt.model.scale import oriented, project
from contirt.results import Fit
from contirt.workflows.common import matched, printed, solution_of

_TREATMENTS = BOUNDARIES[1:]
_WIDER = (1.25, 1.5, 2.0)  # the default ranges, as multiples of the fit's
_CHANGES = ["theta_r", "theta_rmsd", "theta_max_change", "a_ratio", "alpha_ratio", "b_max_change"]
_FITTED = "fitted"


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The result of `ct.sensitivity`.

    Attributes
    ----------
    table
        A row per variant, the given fit first. Against that fit, the scores' correlation `theta_r`, their root mean
        square and largest change, the median ratios of `a` and `alpha`, and the largest change in `b`. `note` says
        why a variant has no figures, or what is doubtful about them.
    fits
        The fit of each variant that could be fitted.
    """

    table: pd.DataFrame
    fits: Mapping[str, Fit]

    def item_params(self) -> pd.DataFrame:
        """Every fit's `item_params()`, with the variant as the first level of the index."""
        return pd.concat({name: fit.item_params() for name, fit in self.fits.items()}, names=["variant"])

    def theta(self) -> pd.DataFrame:
        """Every fit's `theta()`, with the variant as the first level of the columns."""
        return pd.concat({name: fit.theta() for name, fit in self.fits.items()}, axis=1, names=["variant"])

    def __repr__(self) -> str:
        notes = [f"{name}: {note}" for name, note in self.table["note"].items() if note]
        return printed("Changes from the given fit", self.table.drop(columns="note"), notes)


class _Variant(NamedTuple):
    name: str
    boundary: str
    high: Array


def sensitivity(fit: Fit, *, boundaries: Any = None, maxima: Any = None) -> Sensitivity:
    """Refit under each treatment of responses on a bound, and under other maxima, and compare the results.

    Parameters
    ----------
    fit
        A fit to raw responses, some of them continuous. Each variant changes one thing and keeps its other options.
    boundaries
        The treatments to try. By default all three, if any response is on a bound.
    maxima
        The upper bounds to try. Each is a number for all continuous items, or a dict for some of them. By default
        the range of every item is made 1.25, 1.5 and 2 times as wide. Give `[]` for scales that have a true maximum.

    Returns
    -------
    Sensitivity
        A variant that cannot be fitted keeps its row in `.table`, with the reason.
    """
    solution = solution_of(fit, "ct.sensitivity")
    responses = solution.responses
    responses.require_persons("ct.sensitivity")
    if not solution.responses.coding.bounded.any():
        raise ModelError("ct.sensitivity varies the bounds of continuous items, and this fit has none. Leave it out.")
    variants = [*_treatments(responses, boundaries), *_maxima(solution.table.family, maxima)]
    own = _Results.of(fit)
    fits, rows = {_FITTED: fit}, {_FITTED: {"boundary": fit.boundary, **_changes(own, own)}}
    for variant in variants:
        rows[variant.name] = {"boundary": variant.boundary}
        try:
            other = Fit(_refit(solution, variant))
            rows[variant.name] |= _changes(own, _Results.of(other))
        except (DataError, ModelError) as error:
            rows[variant.name]["note"] = f"Not fitted. {error}"
        else:
            fits[variant.name] = other
            if other.rounding != fit.rounding:
                rows[variant.name]["note"] = f"Rounding is not modelled. {rows[variant.name]['note']}".strip()
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="variant"), ["boundary", *_CHANGES, "note"])
    return Sensitivity(table, fits)


def _treatments(responses: Responses, boundaries: Any) -> Iterator[_Variant]:
    if boundaries is None:
        # With no response on a bound, the treatments are one model.
        boundaries = _TREATMENTS if responses.bound_counts.any() else ()
    for boundary in as_names(boundaries):
        require_choice("boundaries", boundary, _TREATMENTS)
        if boundary != responses.coding.boundary:
            yield _Variant(str(boundary), str(boundary), responses.coding.high)


def _maxima(family: Family, maxima: Any) -> Iterator[_Variant]:
    coding, has_bounds = family.coding, family.coding.bounded
    if maxima is None:
        for times in _WIDER:
            high = np.where(has_bounds, coding.low + times * (coding.high - coding.low), coding.high)
            common = np.unique(high[has_bounds])
            yield _Variant(f"max={common[0]:.10g}" if len(common) == 1 else f"range*{times:g}", coding.boundary, high)
        return
    continuous = {item: place for place, item in enumerate(coding.items) if has_bounds[place]}
    given: list[Any] = [maxima] if isinstance(maxima, Mapping) else as_names(maxima)
    for maximum in given:
        by_item: Mapping[Hashable, Any] = (
            maximum if isinstance(maximum, Mapping) else dict.fromkeys(continuous, maximum)
        )
        high = coding.high.copy()
        for item, value in by_item.items():
            if item not in continuous:
                raise DataError(f"maxima= names {shown(item)}, which is not a continuous item of the fit. Remove it.")
            if not isinstance(value, Real) or not coding.low[continuous[item]] < float(value) < np.inf:
                raise DataError(
                    f"maxima= gives {shown(value)} for item {shown(item)}. "
                    f"Give a finite number above its lower bound of {coding.low[continuous[item]]:.10g}."
                )
            high[continuous[item]] = value
        if isinstance(maximum, Mapping):
            name = ", ".join(f"max[{item}]={float(value):.10g}" for item, value in maximum.items())
        else:
            name = f"max={float(maximum):.10g}"
        yield _Variant(name, coding.boundary, high)


def _refit(solution: Solution, variant: _Variant) -> Solution:
    responses, coding = solution.responses, solution.responses.coding
    if (moved := variant.high != coding.high).any():
        for item in coding.index[moved]:
            if item in solution.spec.fixed and set(solution.spec.fixed[item]) != {"alpha"}:
                raise ModelError(
                    f"The fixed parameters of item {shown(item)} hold only under its own bounds. "
                    "Vary the other items, with maxima=[{item: maximum}]."
                )
        responses = responses.recoded(replace(responses.coding, high=variant.high))
    responses = treated(
        responses,
        variant.boundary,
        variant.boundary != "half_step" and (coding.coarser_steps or coding.rounding),
        coding.heaps,
    )
    spec = replace(solution.spec, engine="native")
    if not solution.table.is_mixture:
        return estimate(responses, spec, near=_carried_over(solution, responses))
    # The fit's classes may lie far from these logits, and from there one class would take everyone.
    found = estimate(responses, spec)
    x = matched(found, Classification.of(solution, "ct.sensitivity").shares)
    near = replace(found, x=oriented(found.table, x, solution.parameters))
    return replace(estimate(responses, spec, near=near), starts=found.starts)


def _carried_over(solution: Solution, responses: Responses) -> Solution:
    """A start for the same responses in another coding: each item's parameters follow its logits' mean and SD."""
    (mean, sd), (new_mean, new_sd) = _logit_moments(solution.responses), _logit_moments(responses)
    ratio = np.divide(new_sd, sd, out=np.ones(len(sd)), where=(sd > 0) & (new_sd > 0))
    start = solution.parameters.copy()
    start.coefs[:] *= ratio
    start.intercepts[:] += new_mean - ratio * mean
    start.psi[:] *= ratio**2
    start.repeats[:] *= ratio**2
    start.residual[:] *= outer(ratio[list(start.layout.correlated)])
    x = project(solution.table, start)
    # Fixed values can leave that no distribution. And the fit's information would mislead a search of other logits.
    is_valid = np.isfinite(solution.problem.objective.evaluate(x, rough=True).llf)
    return replace(solution, x=x if is_valid else solution.x, converged=False)


def _logit_moments(responses: Responses) -> tuple[Array, Array]:
    """Each item's mean and SD."""
    grid = responses.grid
    logits, count = np.nan_to_num(responses.coding.moved_inside(grid)), np.maximum(grid.item_counts, 1)
    mean = grid.by_item(logits) / count
    return mean, np.sqrt(np.maximum(grid.by_item(logits**2) / count - mean**2, 0).round(12))


class _Results(NamedTuple):
    """What is compared of a fit. Standard errors are not."""

    items: pd.DataFrame
    scores: Array  # (persons, factors)
    note: str

    @classmethod
    def of(cls, fit: Fit) -> _Results:
        solution, quantities = fit.solution, Quantities(fit.solution)
        scores = Fit(solution).theta().iloc[:, : 2 * len(fit.calibration.model.factors) : 2].to_numpy()
        return cls(
            quantities.items.frame(quantities.item_values(solution.parameters)),
            scores[solution.responses.given_rows],
            " ".join(map(str, cautions(solution))),
        )


def _changes(own: _Results, other: _Results) -> dict[str, Any]:
    """With several factors, the score columns are those of the factor that changes most."""
    (items, scores, _), (new_items, new_scores, note) = own, other
    scored = np.isfinite(scores + new_scores).all(1)
    scores, new_scores = scores[scored], new_scores[scored]
    ratios = {name: np.median(new_items[name].to_numpy() / items[name].to_numpy()) for name in ("a", "alpha")}
    return {
        "theta_r": min(np.corrcoef(old, new)[0, 1] for old, new in zip(scores.T, new_scores.T, strict=True)),
        "theta_rmsd": np.sqrt(((new_scores - scores) ** 2).mean(0)).max(),
        "theta_max_change": abs(new_scores - scores).max(),
        "a_ratio": ratios["a"],
        "alpha_ratio": ratios["alpha"],
        "b_max_change": (new_items["b"] - items["b"].to_numpy()).abs().max(),
        "note": note,
    }
