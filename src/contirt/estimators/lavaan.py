"""Models that are read as lavaan reads them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from contirt.data.columns import as_names
from contirt.data.responses import Responses
from contirt.errors import DataError, ModelError, require_choice, require_flag
from contirt.estimators.options import Reading, constrained, fitted, read_data
from contirt.model.spec import GROUP_EQUAL, GROWTH, SEM, Preset, Spec
from contirt.results import Fit


def sem(
    data: Any,
    model: str,
    *,
    bounds: Any = None,
    std_lv: bool = False,
    orthogonal: bool = False,
    fixed_x: bool = True,
    group: Hashable | None = None,
    group_equal: Any = None,
    group_partial: Any = None,
    reference: Hashable | None = None,
    moderators: Any = None,
    cluster: Hashable | None = None,
    weights: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    reverse: Any = None,
    missing_codes: Any = None,
    step: Any = None,
    binary: Any = None,
    boundary: str = "auto",
    rounding: bool | str | Sequence[float] = "auto",
    heaps: Any = None,
    style: bool = False,
    pool: bool | str = False,
    se: str | None = None,
    engine: str = "auto",
    quadrature_points: int | None = None,
) -> Fit:
    """Fit a structural equation model, read as `lavaan::sem` and `lavaan::cfa` read it with `meanstructure = TRUE`.

    Missing responses are handled by full information, errors are robust (MLR), and no variance is negative. The
    options that are not listed here are those of `ct.crm`.

    Parameters
    ----------
    data
        A DataFrame with a row per person, or a `Responses`.
    model
        The model in lavaan's syntax.
    bounds
        `(low, high)` for all indicators, or a dict that names any variables. Those go to logits, and all others are
        used as they are. So `{}` is a plain linear model.
    std_lv
        Fix each factor's (residual) variance to 1, in place of its first loading.
    orthogonal
        Fix the covariances of factors to 0, unless the model states them.
    fixed_x
        Take observed predictors as given. If False, they get free means and covariances, and may have gaps.
    group_equal
        What groups share, and moderators leave alone: any of `"loadings"`, `"intercepts"`, `"means"`, `"residuals"`,
        `"residual.covariances"`, `"lv.variances"`, `"lv.covariances"` and `"regressions"`.
    group_partial
        Exceptions to that, such as `["visual=~x2", "x7~1"]`.
    reference
        The first group. By default groups come in their order of appearance.
    pool
        As in `ct.crm`, but off by default, so that estimates are lavaan's.

    Raises
    ------
    ModelError
        If a line cannot be read or is not supported, or the model is not identified.
    """
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {"group": group, "moderators": moderators, **design}
    preset = _with_rules(SEM, std_lv, orthogonal, fixed_x)
    read = _read(data, model, preset, coding | roles).treated(boundary, rounding, reference, None, heaps, style)
    return fitted(read, _shared(read, group_equal, group_partial, pool), se, engine, quadrature_points)


def growth(
    data: Any,
    model: str,
    *,
    bounds: Any = None,
    std_lv: bool = False,
    orthogonal: bool = False,
    fixed_x: bool = True,
    group: Hashable | None = None,
    group_equal: Any = None,
    group_partial: Any = None,
    reference: Hashable | None = None,
    moderators: Any = None,
    cluster: Hashable | None = None,
    weights: Hashable | None = None,
    strata: Hashable | None = None,
    frequencies: Hashable | None = None,
    reverse: Any = None,
    missing_codes: Any = None,
    step: Any = None,
    binary: Any = None,
    boundary: str = "auto",
    rounding: bool | str | Sequence[float] = "auto",
    heaps: Any = None,
    style: bool = False,
    se: str | None = None,
    engine: str = "auto",
    quadrature_points: int | None = None,
) -> Fit:
    """Fit a growth model, read as `lavaan::growth` reads it.

    It is `ct.sem`, but by default every factor has a free mean and every observed variable an intercept of 0.
    """
    coding = {"bounds": bounds, "reverse": reverse, "missing_codes": missing_codes, "step": step, "binary": binary}
    design = {"weights": weights, "cluster": cluster, "strata": strata, "frequencies": frequencies}
    roles = {"group": group, "moderators": moderators, **design}
    preset = _with_rules(GROWTH, std_lv, orthogonal, fixed_x)
    read = _read(data, model, preset, coding | roles).treated(boundary, rounding, reference, None, heaps, style)
    return fitted(read, _shared(read, group_equal, group_partial, False), se, engine, quadrature_points)


def _with_rules(preset: Preset, std_lv: bool, orthogonal: bool, fixed_x: bool) -> Preset:
    for name, value in (("std_lv", std_lv), ("orthogonal", orthogonal), ("fixed_x", fixed_x)):
        require_flag(name, value)
    return replace(preset, scale="std_lv" if std_lv else "marker", orthogonal=bool(orthogonal), fixed_x=bool(fixed_x))


def _read(data: Any, model: str, preset: Preset, options: dict[str, Any]) -> Reading:
    if isinstance(data, str) or model is None:
        raise ModelError("The data comes first and the model's text second. Write ct.sem(data, model, bounds=...).")
    if options["bounds"] is None and options["binary"] is None and not isinstance(data, Responses):
        raise DataError(
            "Bounds are never guessed. Give bounds=(low, high) for the indicators, a dict for any variables, or "
            "bounds={} for a plain linear model."
        )
    return read_data(data, model, preset, **options)


def _shared(read: Reading, group_equal: Any, group_partial: Any, pool: Any) -> Spec:
    equal, partial = _read_group_equal(group_equal), tuple(map(str, as_names(group_partial)))
    if (equal or partial) and not read.responses.persons.roles.are_compared:
        raise ModelError(
            "group_equal= and group_partial= say what groups share, and there are none. Give group= or moderators= too."
        )
    return replace(constrained(read, (), None, None, None, pool), equal=equal, partial=partial)


def _read_group_equal(given: Any) -> tuple[str, ...]:
    names = [str(name).replace("_", ".") for name in as_names(given) if name != ""]
    for name in names:
        require_choice("group_equal", name, (*GROUP_EQUAL, "all"))
    return tuple(own for name, own in GROUP_EQUAL.items() if name in names or "all" in names)
