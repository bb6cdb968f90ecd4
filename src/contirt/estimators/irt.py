"""The item response models."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from contirt.arrays import Seed
from contirt.errors import ModelError, require_count, seeded
from contirt.estimators.options import constrained, fitted, read_data
from contirt.model.spec import CRM, RASCH
from contirt.results import Fit

MOST_CLASSES = 20


def crm(
    data: Any,
    *,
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
    boundary: str = "auto",
    rounding: bool | str | Sequence[float] = "auto",
    heaps: Any = None,
    style: bool | None = None,
    model: str | None = None,
    reference: Hashable | None = None,
    equal: Any = None,
    free: Mapping[Any, Any] | None = None,
    fixed: Any = None,
    direct: Mapping[Any, Any] | None = None,
    pool: bool | str = "auto",
    se: str | None = None,
    engine: str = "auto",
    quadrature_points: int | None = None,
) -> Fit:
    """Fit Samejima's Continuous Response Model by maximum likelihood.

    Parameters
    ----------
    data
        A DataFrame or 2-D array with a row per person, or a `Responses` in place of it and of the options up to
        `moderators`. Missing responses are NaN. It is never changed.
    bounds
        The lowest and highest possible response: `(low, high)`, or a dict of them by item. Never guessed.
    items
        The item columns. By default those that `model` or a dict of `bounds` names, else all with no other role.
    reverse
        Items to reflect within their bounds before fitting.
    missing_codes
        Values that stand for a missing response: a list, or a dict of lists by item.
    step
        The resolution of the scale, or a dict by item. By default it is found from the responses, for each
        item and group.
    binary
        Right/wrong items, coded 0 and 1. They follow the two-parameter logistic model.
    group
        The column of observed groups.
    weights, cluster, strata
        The columns of sampling weights, of clusters (primary sampling units), and of the strata in which those were
        drawn. Cluster codes may repeat between strata. With strata alone, each person is a cluster.
    frequencies
        The column of how many persons each row stands for. The fit is that of the repeated rows, and results by
        person keep a row for each row of `data`.
    covariates
        Columns that predict θ. Text, such as `"001"`, and categorical columns are dummy-coded.
    moderators
        Columns, coded as covariates are, on which θ's mean and variance and every parameter outside `equal` depend.
    boundary
        How a response on a bound is treated: `"half_step"`, `"censored"` or `"inflated"`. `"auto"` censors if some
        item has more than 1%, and at least five, of its responses there, or with `rounding`. With a `Calibration` in
        `fixed` it follows the treatment that shaped those anchors.
    rounding
        Whether each response stands for the interval of half a step to either side, open at a bound. `"auto"` does so
        where ignoring it would move some a by about 3%, and never with `boundary="half_step"`. A list, such as
        `[5, 10]`, also estimates the shares of each item's responses that were rounded to those coarser steps.
    heaps
        Responses, such as `[50]`, of which an estimated share are given whatever θ is.
    style
        Whether persons differ in how far out on the scale they answer, and how erratically. By default they do not,
        unless a `Calibration` in `fixed` was fitted so.
    model
        lavaan syntax, for several factors, correlated residuals, constraints and regressions.
    reference
        The group that sets the scale; by default the first in sorted or categorical order.
    equal
        The item parameters that groups share, from `"alpha"`, `"b"` and `"a"`; by default the first two.
    free
        Exceptions to `equal` and `fixed`, such as `{"item3": ["b"]}`.
    fixed
        `{"alpha": 1}`, or anchor items as a table of parameters or a `Calibration`.
    direct
        Direct effects of covariates on items, such as `{"item3": ["sex"]}`.
    pool
        Whether to draw each item's a, b and α towards the bank's, by empirical Bayes. `"auto"` does so with 10 or more
        items, if one of them was answered by fewer than 50 persons and under half of them.
    se
        `"robust"` (the default, as lavaan's MLR) or `"standard"` (the default for moments).
    engine
        `"semopy"` or `"native"`. `"auto"` takes semopy wherever it is right and quick.
    quadrature_points
        Integrate censored, rounded, inflated and binary responses by adaptive quadrature with so many points per
        factor (in all, beyond two). By default one factor is integrated exactly, and more by expectation propagation.

    Raises
    ------
    DataError
        If the data cannot be used.
    ModelError
        If the model is impossible or not identified.
    """
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {"group": group, "covariates": covariates, "moderators": moderators, **design}
    read = read_data(data, model, CRM, items=items, **coding, **roles)
    read = read.treated(boundary, rounding, reference, fixed, heaps, style)
    return fitted(read, constrained(read, equal, free, fixed, direct, pool), se, engine, quadrature_points)


def mixture(
    data: Any,
    *,
    classes: int = 2,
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
    class_covariates: Any = None,
    boundary: str = "auto",
    rounding: bool | str | Sequence[float] = "auto",
    heaps: Any = None,
    style: bool | None = None,
    model: str | None = None,
    equal: Any = (),
    free: Mapping[Any, Any] | None = None,
    fixed: Any = None,
    direct: Mapping[Any, Any] | None = None,
    pool: bool | str = "auto",
    se: str | None = None,
    engine: str = "auto",
    quadrature_points: int | None = None,
    starts: int = 20,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Fit:
    """Fit the Continuous Response Model with latent classes, numbered by falling size.

    The options that are not listed here are those of `ct.crm`.

    Parameters
    ----------
    classes
        The number of classes.
    class_covariates
        Columns that predict class membership.
    group
        Known groups, within each of which the classes have proportions and distributions of θ of their own.
    equal
        The item parameters that classes share; by default none.
    starts
        How many starts to try. Each gets a short run, and the best quarter are finished.
    random_state
        The same seed gives the same fit.
    n_jobs
        How many starts to run at once, as in joblib. It does not change the result.
    """
    require_count("classes", classes)
    require_count("starts", starts)
    if classes > MOST_CLASSES:
        raise ModelError(f"classes={classes} is more than the {MOST_CLASSES} that are supported. Use fewer.")
    seed = int(seeded(random_state).integers(2**63))
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {"group": group, "covariates": covariates, "moderators": moderators, **design}
    read = read_data(data, model, CRM, items=items, class_covariates=class_covariates, **coding, **roles)
    read = read.treated(boundary, rounding, None, fixed, heaps, style)
    read = replace(read, spec=replace(read.spec, classes=int(classes), starts=int(starts), seed=seed))
    return fitted(read, constrained(read, equal, free, fixed, direct, pool), se, engine, quadrature_points, n_jobs)


def rasch(
    data: Any,
    *,
    items: Any = None,
    reverse: Any = None,
    missing_codes: Any = None,
    group: Hashable | None = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    covariates: Any = None,
    moderators: Any = None,
    model: str | None = None,
    reference: Hashable | None = None,
    equal: Any = None,
    free: Mapping[Any, Any] | None = None,
    fixed: Any = None,
    direct: Mapping[Any, Any] | None = None,
    pool: bool | str = "auto",
    se: str | None = None,
    engine: str = "auto",
    quadrature_points: int | None = None,
) -> Fit:
    """Fit the Rasch model, P(right) = logistic(θ - b), to 0/1 or boolean data by marginal maximum likelihood.

    θ has mean 0 and a free variance, as in `lme4::glmer`. The options that are not listed here are those of `ct.crm`.

    Parameters
    ----------
    equal
        `["b"]`, the default, or `[]` for difficulties that differ between groups.
    se
        `"standard"` (the default, unless there are weights, clusters or strata) or `"robust"`.
    quadrature_points
        1 is the Laplace approximation. By default the integral is accurate.
    """
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {"group": group, "covariates": covariates, "moderators": moderators, **design}
    read = read_data(data, model, RASCH, items=items, reverse=reverse, missing_codes=missing_codes, **roles)
    read = read.treated("auto", "auto", reference, fixed)
    return fitted(read, constrained(read, equal, free, fixed, direct, pool), se, engine, quadrature_points)
