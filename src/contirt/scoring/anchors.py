"""Anchor items: the `fixed=` option as plain values."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.coding import Coding
from contirt.data.columns import locate
from contirt.data.frames import as_pandas
from contirt.data.responses import Responses
from contirt.data.steps import with_steps_of
from contirt.data.treatment import treated
from contirt.errors import DataError, ModelError, listed, require_choice, shown
from contirt.model.spec import ITEM_PARAMETERS
from contirt.model.syntax import Syntax
from contirt.scoring.curves import expected_on_bounds
from contirt.scoring.model import ScoringModel
from contirt.scoring.published import read_item_table


def read_fixed(fixed: Any, coding: Coding, syntax: Syntax | None) -> dict[Hashable, dict[str, float]]:
    """The `fixed=` option as the values of each item."""
    if fixed is None or (isinstance(fixed, Mapping) and not fixed):
        return {}
    if isinstance(fixed := as_pandas(fixed), ScoringModel):
        fixed = _anchors_of(fixed, coding)
    elif isinstance(fixed, Mapping):
        for name, value in fixed.items():
            require_choice("fixed", name, ITEM_PARAMETERS)
            if isinstance(value, Mapping | pd.Series):
                locate(list(value.keys()), coding.items, "fixed=", "item")
        columns = {
            name: [v.get(item) if isinstance(v, Mapping | pd.Series) else v for item in coding.items]
            for name, v in fixed.items()
        }
        fixed = pd.DataFrame(columns, index=coding.index.rename(None))
    table = read_item_table(fixed, "fixed=")
    items = set(coding.items)
    if "factor" in fixed.columns and (syntax is None or len(syntax.factors) == 1):
        factors = fixed["factor"][table.index.isin(coding.index)].dropna().unique()
        if len(factors) > 1:
            raise ModelError(
                f"The anchors in fixed= measure the factors {listed(factors)}, which have different scales, and this "
                "model has one. Give the same model=, or one factor's rows of item_params()."
            )
    # A bank's table may hold more items than this data does.
    values = {
        item: {k: v for k, v in row.items() if not np.isnan(v)}
        for item, row in table.to_dict("index").items()
        if item in items
    }
    if not any(values.values()):
        raise DataError(
            f"fixed= has values for none of the data's items. Index it by item, as in {listed(coding.items, 3)}."
        )
    return {item: row for item, row in values.items() if row}


def treated_as_anchors(
    responses: Responses, anchors: ScoringModel, boundary: Any, rounding: Any, heaps: Any
) -> Responses:
    """`responses` with the anchors' steps, and with their treatment for each "auto" where that shaped them."""
    known = anchors.coding.index.isin(responses.coding.index) & anchors.families[0].has_variance
    if responses.moments or not known.any():
        return treated(responses, boundary, rounding, heaps)
    responses = replace(responses, coding=with_steps_of(responses.coding, responses.pilot.grid, anchors.coding))
    if isinstance(rounding, str) and rounding == "auto" and boundary != "half_step":
        coarsest = (anchors.coding.step / (anchors.coding.high - anchors.coding.low))[known].max()
        is_alike = all((each.step <= coarsest * (each.high - each.low) * 1.001).all() for each in responses.codings)
        rounding = (
            anchors.coding.coarser_steps
            or anchors.coding.rounding
            or ("auto" if not is_alike or not ignores_rounding(anchors, known) else False)
        )
    is_refused = rounding is True and anchors.coding.boundary == "half_step"
    if boundary == "auto" and depends_on_boundary(anchors, known) and not is_refused:
        boundary = anchors.coding.boundary
    return treated(responses, boundary, rounding, anchors.coding.heaps if heaps is None else heaps)


def ignores_rounding(model: ScoringModel, items: Array) -> bool:
    """Whether these items' parameters took steps for points that are wide beside their residuals."""
    coding = model.coding
    least = (4 * coding.step / (coding.high - coding.low)) ** 2 / 12  # the variance of a logit in the middle step
    return not coding.rounding and bool((least > 0.08 * model.marginal.psi[0])[items].any())


def depends_on_boundary(model: ScoringModel, items: Array) -> bool:
    """Whether these items' parameters hold only under the model's own treatment of the bounds."""
    expected = expected_on_bounds(model.families[0], model.marginal[0]).sum(0)
    return model.coding.boundary != "half_step" or bool(expected[items].max() > 0.01)


def _anchors_of(model: ScoringModel, coding: Coding) -> pd.DataFrame:
    """The calibration's item parameters, which hold only under its own coding."""
    if len(model.blocks) > 1:
        raise ModelError("The calibration in fixed= has several blocks. Give one's table: item_params().loc[block].")
    new = coding.index.get_indexer(model.coding.index)
    common = model.coding.take(np.flatnonzero(new >= 0))
    if difference := common.difference(coding.take(new[new >= 0])):
        option, place = difference
        raise DataError(
            f"Anchor item {shown(common.items[place])} was calibrated with other {option}= than here, so its "
            f"parameters do not apply. Give the same: its bounds were ({common.low[place]}, {common.high[place]})."
        )
    habits = [extra.name for extra in model.families[0].extras if extra.pool]  # those are the new persons' own
    return model.for_scores.item_table().drop(columns=habits)  # once fixed, a ψ near zero would pass for exact
