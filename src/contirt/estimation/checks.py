"""Refusing, by name, data that cannot inform the model."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix
from contirt.data.columns import refuse_cell
from contirt.data.grid import Grid
from contirt.data.items import check_duplicates, check_items, check_units
from contirt.data.responses import Responses
from contirt.errors import DataError, ModelError, listed, shown
from contirt.likelihood.joint.objective import MOST_VARIABLES
from contirt.likelihood.problem import is_joint
from contirt.model.banks import FEWEST_ITEMS, pooled_sets
from contirt.model.spec import Spec
from contirt.model.table import MOST_CORRELATED, ParameterTable

FEWEST_PERSONS = 10
_FEWEST_CLUSTERS = 3
_STRAY = 10  # times the range of the other values
_MANY_SCORES, _MANY_PASSES = 10, 30  # responses of a continuous item, and of a binary one


def check_sizes(responses: Responses) -> None:
    """Refuse too few persons, before a table is built for them."""
    persons, roles = responses.persons, responses.persons.roles
    if not responses.coding.items:
        raise DataError("The data has no item columns. Give a column per item, or name them with items=.")
    if responses.nobs < FEWEST_PERSONS:
        raise DataError(
            f"Only {responses.nobs} persons have responses, and at least {FEWEST_PERSONS} are needed. "
            "Give a row per person and a column per item."
        )
    if persons.group is not None:
        if len(roles.groups) < 2:
            raise DataError(f"Column {shown(roles.group)} has the one group {listed(roles.groups)}. Leave group= out.")
        for label, size in zip(roles.groups, responses.group_sizes, strict=True):
            if size < FEWEST_PERSONS:
                raise DataError(
                    f"{'Occasion' if roles.timeline else 'Group'} {shown(label)} has {size} persons, and at least "
                    f"{FEWEST_PERSONS} are needed. Merge it with another, or drop its rows."
                )
    if persons.cluster is not None:
        responses.design.cluster_sums()


def check_model(responses: Responses, spec: Spec, table: ParameterTable) -> None:
    """Refuse a model that this data cannot support."""
    layout, coding = table.layout, responses.coding
    if not table.size:
        raise ModelError("Every parameter is fixed, so there is nothing to estimate. Use ct.Calibration to score.")
    integrated = table.evaluated.layout
    if table.has_units:
        _check_units(responses, table)
    factors = integrated.factors + len(integrated.correlated)
    if spec.quadrature_points is not None and spec.quadrature_points < (least := (1, 5, 64)[min(factors, 3) - 1]):
        counted = f"{integrated.factors} factor{'s' * (integrated.factors > 1)}"
        counted += f" and {len(integrated.correlated)} correlated residuals" * bool(integrated.correlated)
        raise ModelError(f"With {counted}, quadrature_points must be at least {least}. Raise it, or leave it out.")
    if not responses.moments:
        _check_items(responses, spec, table)
        check_units(responses.pilot)
        if spec.resample is None or not spec.pool:  # the bank holds a thin resample together
            check_duplicates(responses.pilot)
            _check_links(responses, table)
        _check_covariates(responses.pilot, table)
        _check_moderators(responses.pilot, table)
    known = len(table.blocks) * (layout.items * (layout.items + 3) // 2 + layout.items * layout.covariates)
    known -= len(table.blocks) * int((~table.family.has_variance).sum())  # their variances follow from their means
    if table.npar - table.is_trend.sum() > known and not (
        layout.class_terms or layout.extras or layout.styled or table.has_units
    ):
        raise ModelError(
            f"The model is not identified: it has {table.npar - table.is_trend.sum()} free parameters, and "
            f"{listed(coding.items)} give only {known} means and covariances. "
            + (
                "Fix or remove some."
                if spec.preset.is_lavaan
                else "A factor needs three items, or two with fixed={'alpha': 1}."
            )
        )


def _check_units(responses: Responses, table: ParameterTable) -> None:
    whole, persons = table.whole.layout, responses.persons
    if (whole.items > MOST_VARIABLES and table.layout.has_levels) or (
        len(whole.correlated) > MOST_CORRELATED and not is_joint(table)
    ):
        raise ModelError(
            f"Two levels take at most {MOST_VARIABLES} items. Fit the scales apart, or use ct.crm with cluster=."
            if table.layout.has_levels
            else f"Repeated items make {len(whole.correlated):,} variables with free covariances, which is too many. "
            "Use ct.multilevel with the person as cluster=, fewer occasions, or lagged_residuals=False."
        )
    for group, members in enumerate(responses.members if persons.units and table.layout.has_levels else ()):
        sizes = np.unique(persons.units.of_rows[members], return_counts=True)[1]  # type: ignore[union-attr]
        if len(sizes) < _FEWEST_CLUSTERS or sizes.max() < 2:
            raise DataError(
                f"Column {shown(persons.roles.cluster)} gives {len(sizes):,} clusters of up to {sizes.max():,} rows"
                f"{_in_group(responses, group)}. Two levels need {_FEWEST_CLUSTERS}, and some of several rows: choose "
                "another column, or use ct.crm."
            )


def _check_items(responses: Responses, spec: Spec, table: ParameterTable) -> None:
    estimated, own = (table.free.by_item >= 0).max((0, 1)) | ~table.available.min(0), table.own.copy()
    own.intercepts[:, table.family.has_variance] = False  # given the item's other parameters, one response sets it
    pooled = np.full(len(estimated), False)
    for _, items in pooled_sets(table, responses) if spec.pool else ():
        pooled[items] = True
    if spec.pool and not pooled.any():
        raise ModelError(f"pool=True needs a factor with {FEWEST_ITEMS} or more items of one kind. Leave it out.")
    # The bank makes up for few responses. But where there are many, a constant item is still a mistake.
    many = np.where(table.family.has_variance, _MANY_SCORES, _MANY_PASSES)
    is_held = pooled & (responses.item_counts.sum(0) < many) | (spec.pool and spec.resample is not None)
    check_items(responses, estimated & ~is_held, (own.by_item.max(1) & ~pooled)[:: table.layout.classes])


def _check_links(responses: Responses, table: ParameterTable) -> None:
    """Items that no chain of persons joins are on unrelated scales, unless anchors hold each set."""
    pilot = responses.pilot
    if responses.is_complete or (pilot.grid.person_counts[pilot.persons.counted] == table.layout.items).any():
        return
    if not _linked_sets(_links([each.sample(20_000) for each in pilot.group_grids])).any():
        return
    sets = _linked_sets(responses.summed(lambda part: _links(part.group_grids)))
    used = responses.item_counts.any(0)
    anchored = ((table.free.intercepts < 0) & table.answered).any(0)
    loose = np.setdiff1d(sets[used], sets[anchored])
    if len(np.unique(sets[used])) > 1 and len(loose):
        apart = sets == loose[np.argmin(np.bincount(sets)[loose])]
        items = responses.coding.index
        raise DataError(
            f"No person links the items {listed(items[apart])} to the others, {listed(items[used & ~apart])}, so they "
            "are not on one scale. Calibrate the sets apart, or add persons who answer some of each."
        )


def _linked_sets(links: Matrix) -> Array:
    """For each item, the number of the set that persons join it to."""
    from scipy.sparse.csgraph import connected_components

    return connected_components(links, directed=False)[1]


def _links(grids: list[Grid]) -> Matrix:
    """(items, items): enough of the pairs that some person answered to join every such set."""
    pairs = []
    for grid in grids:
        answered = grid.entries(~np.isnan(grid.values))
        pairs.append(np.array([answered.item[:-1], answered.item[1:]])[:, np.diff(answered.person) == 0])
    first, second = np.hstack(pairs)
    return sparse.csr_array((np.ones(len(first)), (first, second)), (grids[0].shape[0],) * 2)


def _check_covariates(responses: Responses, table: ParameterTable) -> None:
    persons = responses.persons
    for names, design in ((table.covariates, persons.covariates), (table.class_covariates, persons.class_covariates)):
        for group, members in enumerate(responses.members if names else ()):
            if (lost := _first_redundant(design[:, members])) is not None:
                raise DataError(
                    f"Covariate {shown(names[lost])} is constant{_in_group(responses, group)}, or follows from the "
                    "covariates before it. Leave it out."
                )
            # Beyond this, rounding cannot tell a slope from the intercepts.
            if (far := abs(design[:, members].mean(1)) > 1e4 * design[:, members].std(1)).any():
                raise DataError(
                    f"Covariate {shown(names[far.argmax()])} lies over 10,000 standard deviations from zero, which is "
                    "too far to estimate its effect. Subtract a number near its mean."
                )


def _check_moderators(responses: Responses, table: ParameterTable) -> None:
    persons, names = responses.persons, table.variables.moderators
    for group, members in enumerate(responses.members if names else ()):
        design, where = persons.moderators[:, members], _in_group(responses, group)
        if (lost := _first_redundant(np.vstack([persons.covariates[:, members], design]))) is not None:
            raise DataError(
                f"Moderator {shown(names[lost - len(table.covariates)])} is constant{where}, or follows from the "
                "covariates and the moderators before it. Leave it out."
            )
        for name, column in persons.roles.moderators.table(design).items():
            if column.dtype != object:
                _refuse_strays(pd.Series(column.round(9), persons.index[members], name=name))
            labels, counts = (counted := pd.Series(column).value_counts()).index, counted.to_numpy()
            if counts[-1] < FEWEST_PERSONS and (column.dtype == object or len(counts) == 2):
                label = labels[-1] if column.dtype == object else float(f"{labels[-1]:.10g}")
                raise DataError(
                    f"Moderator {shown(name)} is {shown(label)} for {counts[-1]} persons{where}, and at least "
                    f"{FEWEST_PERSONS} are needed. Merge that level with another, or drop its rows."
                )


def _refuse_strays(column: pd.Series) -> None:
    """A few values far beyond all others, such as a missing code, would decide every slope alone."""
    values = column.to_numpy()
    for sign in (1, -1):
        ranked = np.sort(sign * values)
        spread = ranked[:-1] - ranked[0]
        is_gap = (np.diff(ranked) > _STRAY * spread) & (spread > 0) & (np.arange(len(spread)) > 0.9 * len(spread))
        if is_gap.any():
            remedy = "It is far from the moderator's other values. Set it to NaN, or if it is real, take logs or ranks."
            refuse_cell(column, sign * values > ranked[is_gap.argmax()], remedy)


def _first_redundant(design: Array) -> int | None:
    """The first row that is constant, or follows from those before it."""
    left = abs(np.diag(np.linalg.qr((design - design.mean(1, keepdims=True)).T, mode="r")))
    lost = np.flatnonzero(left <= 1e-9 * np.linalg.norm(design[: len(left)], axis=1))
    return int(lost[0]) if len(lost) else len(design) - 1 if len(left) < len(design) else None


def _in_group(responses: Responses, group: int) -> str:
    groups = responses.persons.roles.groups
    return f" in group {shown(groups[group])}" if groups else ""
