"""The models of several rows a person: over occasions, and within clusters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from contirt.data.columns import as_frame, as_names, locate
from contirt.data.responses import Responses
from contirt.data.units import refuse_partly_blank
from contirt.errors import DataError, ModelError, listed, require_choice, require_flag, shown
from contirt.estimators.options import constrained, fitted, read_data
from contirt.model.spec import LONGITUDINAL, MULTILEVEL
from contirt.results import Fit

_DEGREES = {"linear": 1, "quadratic": 2}


def longitudinal(
    data: Any,
    *,
    person: Any = None,
    time: Hashable | None = None,
    bounds: Any = None,
    items: Any = None,
    reverse: Any = None,
    missing_codes: Any = None,
    step: Any = None,
    binary: Any = None,
    group: Hashable | None = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    covariates: Any = None,
    moderators: Any = None,
    growth: str | None = None,
    lagged_residuals: bool = True,
    boundary: str = "auto",
    rounding: bool | str | Sequence[float] = "auto",
    heaps: Any = None,
    model: str | None = None,
    reference: Hashable | None = None,
    equal: Any = None,
    free: Mapping[Any, Any] | None = None,
    fixed: Any = None,
    direct: Mapping[Any, Any] | None = None,
    pool: bool | str = "auto",
    se: str | None = None,
) -> Fit:
    """Fit the Continuous Response Model to the same persons on several occasions.

    Occasions are blocks, as groups are in `ct.crm`, and θ is Normal(0, 1) on the first. The options that are not listed
    here are those of `ct.crm`. Every column that describes persons must be the same on all of a person's rows.

    Parameters
    ----------
    data
        A DataFrame with a row per person and occasion, or `Responses.from_long(time=...)`.
    person
        The column that identifies a person, or a list of columns that do so together.
    time
        The column of occasions, which go in sorted or categorical order.
    group
        The column of groups, such as a trial's arms. Blocks are then (group, time).
    covariates
        Columns that predict θ on each occasion, or with `growth` its level and slope.
    growth
        `"linear"` or `"quadratic"`: θ follows each person's own polynomial in `time`, and a disturbance. By default
        its means and covariances over occasions are free.
    lagged_residuals
        Whether an item's residuals covary between two occasions on which at least 10 persons answered it.
    model
        lavaan syntax for one occasion.
    """
    require_flag("lagged_residuals", lagged_residuals)
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {
        "person": person,
        "time": time,
        "group": group,
        "covariates": covariates,
        "moderators": moderators,
        **design,
    }
    if not isinstance(data, Responses) and (person is None or time is None):
        raise DataError("ct.longitudinal needs the columns of persons and occasions. Give person= and time=.")
    read = read_data(data, model, LONGITUDINAL, items=items, **coding, **roles)
    read = read.treated(boundary, rounding, reference, fixed, heaps)
    read = replace(
        read, spec=replace(read.spec, growth=_degree(growth, read.responses), lagged_residuals=bool(lagged_residuals))
    )
    if growth is not None and equal is not None and not {"alpha", "b"} <= {*as_names(equal)}:
        raise ModelError(
            "growth= needs one scale over time. Give equal= both 'alpha' and 'b', with exceptions in free=."
        )
    return fitted(read, constrained(read, equal, free, fixed, direct, pool), se, "native", None)


def _degree(growth: str | None, responses: Responses) -> int:
    timeline = responses.persons.roles.timeline
    if growth is None or timeline is None:
        return 0
    require_choice("growth", growth, tuple(_DEGREES))
    if timeline.times is None:
        first = responses.persons.index[responses.persons.used.argmax()]
        raise DataError(
            f"growth= needs times with an order and distances, and column {shown(timeline.column)} has "
            f"{listed(timeline.labels)}, from row {shown(first)} on. Give numbers, dates, or an ordered categorical "
            "for equal steps."
        )
    if responses.persons.roles.moderators.columns:
        raise ModelError(
            "growth= takes no moderators. Give them as covariates=, which predict its factors, or as group=."
        )
    if len(timeline.labels) < _DEGREES[growth] + 2:
        raise ModelError(
            f"growth={shown(growth)} needs {_DEGREES[growth] + 2} occasions, and there are {len(timeline.labels)}. "
            "Leave it out, and see change()."
        )
    return _DEGREES[growth]


def multilevel(
    data: Any,
    *,
    cluster: Hashable | None = None,
    bounds: Any = None,
    items: Any = None,
    reverse: Any = None,
    missing_codes: Any = None,
    step: Any = None,
    binary: Any = None,
    group: Hashable | None = None,
    weights: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    covariates: Any = None,
    cluster_covariates: Any = None,
    boundary: str = "auto",
    rounding: bool | str = "auto",
    model: str | None = None,
    reference: Hashable | None = None,
    equal: Any = None,
    free: Mapping[Any, Any] | None = None,
    fixed: Any = None,
    direct: Mapping[Any, Any] | None = None,
    se: str | None = None,
) -> Fit:
    """Fit the Continuous Response Model to rows that are nested in clusters, such as a diary's entries in persons.

    θ is its cluster's mean and a row's own part, whose variance is 1. Both have the same α, and each item has an effect
    of the cluster too. The options that are not listed here are those of `ct.crm`.

    Parameters
    ----------
    cluster
        The column of clusters, which may be of any size.
    covariates, cluster_covariates
        Columns that predict a row's own part of θ, and its cluster's mean. With `Responses`, the second names some of
        their covariates.
    group, weights
        These belong to whole clusters.
    model
        lavaan syntax for the rows. Each of its factors gets a mean in each cluster, and those covary freely.
    """
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    upper = as_names(cluster_covariates)
    if both := [name for name in as_names(covariates) if name in upper]:
        raise ModelError(
            f"{listed(both)} is in covariates= and cluster_covariates=. Give the second its clusters' means."
        )
    if isinstance(data, Responses):
        locate(upper, data.persons.roles.covariates.columns, "cluster_covariates=", "covariate")
    else:
        covariates = [*as_names(covariates), *upper] or None
        if cluster is not None and strata is None:
            refuse_partly_blank(as_frame(data), cluster, [*upper, *([] if group is None else [group])])
    read = read_data(
        data, model, MULTILEVEL, upper, items=items, group=group, covariates=covariates, **coding, **design
    )
    read = read.treated(boundary, rounding, reference, fixed)
    return fitted(read, constrained(read, equal, free, fixed, direct), se, "native", None)
