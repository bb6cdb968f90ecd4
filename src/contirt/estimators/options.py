"""What the estimators share: reading the data and a model's text together, checking options, and fitting."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from contirt.calibration import Calibration
from contirt.data.coding import UNBOUNDED, read_codes
from contirt.data.columns import as_frame, as_names, get_column, holds_numbers, locate, with_products
from contirt.data.frames import is_dask
from contirt.data.partitioned.reading import header, read_partitions
from contirt.data.responses import Responses, read_table
from contirt.data.treatment import rounding_under_style, treated
from contirt.errors import DataError, ModelError, listed, require_choice, require_count, require_flag, shown, warn
from contirt.estimation.estimate import estimate
from contirt.model.banks import pooled_sets, wants_pooling
from contirt.model.building import build_table
from contirt.model.spec import EXPLORATORY, LONGITUDINAL, MULTILEVEL, RASCH, Preset, Spec, read_equal, read_per_item
from contirt.model.syntax import Syntax, parse_model, refuse_variables_as_labels
from contirt.results import Fit, announced
from contirt.scoring.anchors import read_fixed, treated_as_anchors
from contirt.scoring.keying import rasch_cautions, require_keyed


@dataclass(frozen=True, eq=False)
class Reading:
    """The responses, and as much of the specification as reading them settles."""

    responses: Responses
    spec: Spec

    def treated(
        self, boundary: str, rounding: Any, reference: Hashable | None, fixed: Any, heaps: Any = (), style: Any = False
    ) -> Reading:
        """With these options applied. If `heaps` or `style` is None, any anchors bring their own."""
        responses = self.responses.with_reference(reference)
        anchors = fixed.model if isinstance(fixed, Calibration) else None
        style = bool(anchors and anchors.parameters.layout.styled) if style is None else style
        require_flag("style", style)
        if style:
            rounding = rounding_under_style(responses, boundary, rounding, heaps)
        if anchors:
            responses = treated_as_anchors(responses, anchors, boundary, rounding, heaps)
        else:
            responses = treated(responses, boundary, rounding, heaps)
        return Reading(responses, replace(self.spec, style=bool(style)))


def read_data(
    data: Any,
    model: str | None,
    preset: Preset,
    of_clusters: Sequence[Hashable] = (),
    /,
    **options: Any,
) -> Reading:
    """`options` are those of `Responses.from_wide`, and `of_clusters` the covariates that describe clusters."""
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(data, Responses):
        if given:
            raise DataError(
                f"{listed(given)} must be given when the Responses are made, not beside them. Move it there."
            )
        columns = data.persons.roles.covariates.columns
        syntax = None if model is None else parse_model(model, (*data.coding.items, *columns))
        responses = data.as_binary() if preset is RASCH else data
        if syntax is not None:
            syntax = replace(syntax, covariates=tuple(name for name in syntax.exogenous if name in columns))
            refuse_variables_as_labels(syntax, syntax.observed)
            if syntax.covariates and not preset.fixed_x:
                raise ModelError(
                    f"fixed_x=False gives {listed(syntax.covariates)} a distribution, and these Responses hold that "
                    "as given, in covariates=. Give a wide table, or leave fixed_x= out."
                )
            if data.moments and preset.is_lavaan:  # a published matrix may hold more than the model
                responses = data.of_items(np.flatnonzero(data.coding.index.isin(syntax.items)))
        predictors = tuple(name for name in columns if syntax is None or name not in syntax.covariates)
    else:
        predictors = tuple(as_names(given.get("covariates")))
        responses, syntax = _read_table(data, model, preset, given)
    if syntax is not None and not syntax.factors and not preset.is_lavaan:
        raise ModelError("The model defines no factor. Add a line such as 'theta =~ q1 + q2 + q3', or use ct.sem.")
    if (responses.persons.roles.timeline is not None) != (preset is LONGITUDINAL):
        raise DataError(
            "ct.longitudinal needs the columns of persons and occasions. Give person= and time=."
            if preset is LONGITUDINAL
            else "These Responses have time=, so their rows are not independent persons. Use ct.longitudinal."
        )
    of_clusters = syntax.levels[1].observed if syntax and syntax.levels else tuple(of_clusters)
    if syntax and syntax.levels and not preset.is_lavaan:
        raise ModelError("'level:' blocks are read by lavaan's rules. Use ct.sem, or ct.multilevel without them.")
    if of_clusters or preset is MULTILEVEL:
        of_clusters = tuple(name for name in of_clusters if name in responses.persons.roles.covariates.columns)
        responses = _in_clusters(responses, of_clusters, syntax)
    responses.pilot.persons.refuse_missing_codes(set().union(*responses.coding.missing_codes))
    return Reading(responses, Spec(syntax=syntax, predictors=predictors, preset=preset, of_clusters=of_clusters))


def _read_table(data: Any, model: str | None, preset: Preset, given: dict[str, Any]) -> tuple[Responses, Syntax | None]:
    in_partitions = is_dask(data)
    frame = header(data) if in_partitions else as_frame(data)
    syntax = None if model is None else parse_model(model, frame.columns)
    if syntax is not None:
        syntax, given = _as_the_text_has_it(syntax, frame, preset, given)
    products = syntax.products if syntax else {}
    prepare = partial(
        with_products, products=products, codes=_all_codes(given.get("missing_codes")) if products else ()
    )
    given = given | ({"binary": True} if preset is RASCH else {})
    counts_everyone = preset.is_lavaan and bool(given.get("covariates"))  # lavaan counts those with only predictors
    # A unit's rows must be together, exploring needs every pair of items, and strata alone make each row a cluster.
    is_gathered = preset in (LONGITUDINAL, MULTILEVEL, EXPLORATORY) or (syntax is not None and bool(syntax.levels))
    if in_partitions and not is_gathered and ("cluster" in given or "strata" not in given):
        parts = [part for parts in products.values() for part in parts]
        responses: Responses = read_partitions(data, prepare, parts, counts_everyone, **given)
    else:
        responses = read_table(prepare(as_frame(data) if in_partitions else frame), counts_everyone, **given)
    return responses.in_order_of_appearance() if preset.is_lavaan else responses, syntax


def _all_codes(codes: Any) -> list[Any]:
    lists = [each for _, each in codes.items()] if isinstance(codes, Mapping | pd.Series) else [codes]
    return [code for each in lists for code in read_codes(each)]


def _in_clusters(responses: Responses, covariates: tuple[Hashable, ...], syntax: Syntax | None) -> Responses:
    """With two levels. What belongs to the second alone must not vary within a cluster."""
    responses.require_persons("A model of two levels")
    if responses.persons.roles.cluster is None:
        raise ModelError("A model of two levels needs the column of its clusters. Give cluster=.")
    persons = responses.persons.in_clusters(covariates)
    for place, item in enumerate(responses.coding.items if syntax and syntax.levels else ()):
        if syntax and persons.units and item not in syntax.levels[0].observed:
            values, remedy = responses.grid.table()[place], "Give each cluster one value, or name it at level 1 too."
            persons.units.require_constant(
                values, persons.used & ~np.isnan(values), persons.index, item, "cluster", remedy
            )
    return replace(responses, persons=persons)


def _as_the_text_has_it(
    syntax: Syntax, frame: pd.DataFrame, preset: Preset, given: dict[str, Any]
) -> tuple[Syntax, dict[str, Any]]:
    """With the text's variables as items or covariates with or without bounds."""
    refuse_variables_as_labels(syntax, syntax.observed if preset.is_lavaan else set(frame.columns))
    bounds = given.get("bounds")
    if isinstance(bounds, Mapping | pd.Series):
        locate(list(bounds.keys()) if preset.is_lavaan else [], frame.columns, "bounds=")
        bounds = dict(bounds.items())
    elif bounds is not None and not syntax.indicators and preset.is_lavaan:
        raise DataError(
            "bounds=(low, high) is for indicators, and the model has none. Name the bounded variables, as in "
            "bounds={'y': (low, high)}, or give bounds={}."
        )
    else:
        bounds = (
            {}
            if bounds is None
            else dict.fromkeys((*syntax.indicators, *set(as_names(given.get("items"))) - {*syntax.items}), bounds)
        )
    for name, parts in syntax.products.items():
        if {*parts} & {*map(str, bounds)}:
            line = next(each for each in syntax.statements if name in (each.lhs, each.rhs))
            raise line.refuse("a product of a bounded variable is not supported. Add a column that holds the product.")
    # A bounded predictor may be censored, so its distribution must be modelled too.
    if syntax.levels and (not preset.fixed_x or any(name in bounds for name in syntax.exogenous)):
        raise ModelError("With two levels, predictors are taken as given. Leave fixed_x= out, and give them no bounds.")
    if not preset.fixed_x or (preset.is_lavaan and any(name in bounds for name in syntax.exogenous)):
        columns = [name for name in syntax.exogenous if name not in syntax.products]
        if texts := [name for name in columns if not holds_numbers(get_column(frame, name, "model").dtype)]:
            raise DataError(
                f"{listed(texts)} must hold numbers where fixed_x=False or a predictor is bounded. Make dummy columns."
            )
        syntax = replace(syntax, covariates=())
    unnamed = [name for name in syntax.items if preset.is_lavaan or name not in syntax.indicators]
    items = as_names(given.get("items", syntax.items))
    options = {
        "bounds": dict.fromkeys(unnamed, UNBOUNDED) | bounds,
        "items": items + [name for name in unnamed if name not in items],
        "covariates": list(dict.fromkeys((*syntax.covariates, *as_names(given.get("covariates"))))),
    }
    if given.get("binary") is True:
        options["binary"] = [name for name in options["items"] if name in syntax.indicators or not syntax.indicators]
    return syntax, given | options


def constrained(read: Reading, equal: Any, free: Any, fixed: Any, direct: Any, pool: Any = False) -> Spec:
    """The specification with these options, checked against the data."""
    responses, spec, roles = read.responses, read.spec, read.responses.persons.roles
    if roles.class_covariates.columns and not spec.classes:
        raise ModelError("class_covariates= belongs to a mixture. Use ct.mixture, or give them as covariates=.")
    if spec.classes and spec.classes > 1:
        responses.require_persons("A mixture")
    free = read_per_item("free", free, '{"item": ["b"]}')
    if isinstance(fixed, Fit):
        raise ModelError("fixed= takes anchor items, not a fit. Give fit.calibration.")
    fixed = read_fixed(fixed.model if isinstance(fixed, Calibration) else fixed, responses.coding, spec.syntax)
    if not roles.are_compared and not spec.classes and (as_names(equal) or (free and not fixed)):
        raise ModelError(
            "equal= and free= say what groups share, and there are none. Give group= or moderators= too, or leave "
            "them out."
        )
    direct = read_per_item("direct", direct, '{"item": ["covariate"]}')
    if any(direct.values()) and not roles.covariates.columns:
        raise ModelError("direct= gives effects of covariates, and there are none. Name them in covariates= too.")
    if spec.syntax is not None:
        spec.syntax.require_freeable(free)
    if equal is None:
        equal = spec.preset.among(("alpha", "b")) if roles.are_compared and not spec.classes else ()
    if isinstance(pool, str) and pool == "auto":
        pool = None
    elif not isinstance(pool, bool | np.bool_):
        raise ModelError(f"pool={shown(pool)} is not known. Use True, False or 'auto'.")
    spec = replace(spec, equal=read_equal(equal, spec.preset), free=free, fixed=fixed, direct=direct, pool=bool(pool))
    if pool is None and wants_pooling(responses):
        return replace(spec, pool=bool(pooled_sets(build_table(responses, spec), responses)))
    return spec


def fitted(
    read: Reading, spec: Spec, se: str | None, engine: str, points: int | None, n_jobs: int | None = None
) -> Fit:
    """The fit, with its warnings given."""
    require_choice("engine", engine, ("auto", "semopy", "native"))
    if points is not None:
        require_count("quadrature_points", points)
    spec = replace(spec, se=read_se(se, read.responses, spec.preset), engine=engine, quadrature_points=points)
    solution = estimate(read.responses, spec, n_jobs=n_jobs)
    require_keyed(solution, spec.fixed, "leave it out of fixed=, or release it with free=")
    for caution in rasch_cautions(solution) if spec.preset is RASCH else ():
        warn(caution)
    return announced(solution.finished())


def read_se(se: str | None, responses: Responses, preset: Preset) -> str:
    """The `se=` option, checked."""
    persons = responses.persons
    is_modelled = persons.units is not None and persons.roles.timeline is None and persons.stratum is None
    designed = persons.weights is not None or (persons.cluster is not None and not is_modelled)
    if se is None:
        return "standard" if responses.moments else "robust" if designed else preset.se
    require_choice("se", se, ("robust", "standard"))
    if se == "robust":
        responses.require_persons('se="robust"')
    elif designed:
        raise ModelError('se="standard" would ignore the weights, clusters or strata. Use se="robust".')
    return se
