"""New data, read as the data of the calibration was."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from contirt.arrays import Array
from contirt.data.columns import as_frame, locate, lookalike, misreading, plain, with_products
from contirt.data.frames import as_pandas, is_dask
from contirt.data.grid import Grid, SparseGrid
from contirt.data.partitioned.tasks import Partitions
from contirt.data.persons import Persons
from contirt.data.predictors import Covariates
from contirt.data.responses import Responses
from contirt.data.roles import Roles
from contirt.data.tables import check_rows, read_wide
from contirt.data.units import refuse_repeats
from contirt.errors import DataError, ModelError, listed, require_flag, shown
from contirt.scoring.model import ScoringModel


def chosen_responses(
    model: ScoringModel, fitted: Responses, data: Any, what: str, *, covariates: bool, block: Hashable | None = None
) -> Responses:
    """New `data` if there is any, else the `fitted` persons. `what` names the request, for an error."""
    if data is not None:
        return read_new(model, data, covariates=covariates, block=block)
    require_fitted(fitted, what, block)
    return fitted.in_memory.as_given


def require_fitted(fitted: Responses, what: str, block: Hashable | None) -> None:
    """Refuse `what` of the fitted persons, if there are none or they are to be put in a `block`."""
    if block is not None:
        raise ModelError("block= names the group of new data. Give the data too, or leave it out.")
    fitted.require_persons(what)


def by_person(
    table: Callable[[Responses], pd.DataFrame],
    model: ScoringModel,
    data: Any,
    *,
    covariates: bool,
    block: Hashable | None = None,
) -> Any:
    """A table in which each person's or cluster's rows depend on their own responses alone. It is lazy if `data` is."""
    if not is_dask(data):
        return table(read_new(model, data, covariates=covariates, block=block))
    if (unit := list(model.roles.unit)) and all(name in data.columns for name in unit):
        data = data.shuffle(on=unit)
    return Partitions(data).mapped(lambda frame, _: table(read_new(model, frame, covariates=covariates, block=block)))


_FARTHEST = 100  # SDs


def read_new(model: ScoringModel, data: Any, *, covariates: bool = False, block: Hashable | None = None) -> Responses:
    """`data` under the model's coding, matched by column name. `block` puts everyone in one group."""
    require_flag("covariates", covariates)
    roles = replace(model.roles, weights=None, cluster=None)
    if not covariates:
        roles = replace(roles, covariates=Covariates(), class_covariates=Covariates())
    if block is not None and roles.group is None:
        raise DataError(
            "block= names the group of the persons to be scored, and the model has no groups. Leave it out."
        )
    if isinstance(data, Responses):
        data.require_persons("Scoring")
        grid, frame = _recoded(model, data := data.as_given), _person_table(data)
    else:
        check_rows(frame := _as_table(model, as_pandas(data)))
        if products := _products([*model.coding.items, *roles.covariates.columns], frame):
            frame = with_products(frame, products, set().union(*model.coding.missing_codes))
        grid = read_wide(frame, model.coding, _present(model, frame))
    if block is not None:
        frame, position = frame.copy(deep=False), locate([block], roles.groups, "block=", "group")[0]
        for name, column in roles.group_table(np.full(len(frame), position)).items():
            frame[name] = column
    _require_columns(frame, roles)
    if roles.timeline and all(name in frame.columns for name in roles.unit):
        refuse_repeats(frame, roles.unit, roles.timeline.column, grid.person_counts > 0)
    return Responses(model.coding, grid, Persons.match(frame, grid.person_counts > 0, roles))


def read_moderators(model: ScoringModel, values: Any) -> Array:
    """The terms of the moderators, from a value for some of them. The others are at their origin."""
    moderators = model.roles.moderators
    if not moderators.columns:
        raise ModelError("This takes values of moderators, and the model has none. Fit it with moderators=.")
    values = values.to_dict() if isinstance(values, pd.Series) else values
    if not isinstance(values, Mapping) or any(map(pd.api.types.is_list_like, values.values())):
        raise DataError(
            f"Give one value for some of {listed(moderators.columns)}, as in {{{shown(moderators.columns[0])}: ...}}."
        )
    locate(list(values), moderators.columns, "at()", "moderator")
    origin = moderators.table(np.zeros((len(moderators.terms), 1)))
    design = moderators.design(pd.DataFrame(origin | {name: [value] for name, value in values.items()}))[:, 0]
    if np.isnan(design).any():
        raise DataError(
            f"The value of moderator {shown(moderators.terms[np.isnan(design).argmax()][0])} is missing. Give one."
        )
    if abs(design).max() > _FARTHEST:
        raise DataError(
            f"Moderator {shown(moderators.terms[abs(design).argmax()][0])} is {abs(design).max():,.0f} SDs "
            "from the mean that was fitted. Check its unit."
        )
    return design


def _products(names: list[Hashable], frame: pd.DataFrame) -> dict[str, list[str]]:
    """Those of `names` that stand for a product, such as "x:z", which the table has only the parts of."""
    lacking = [name for name in names if isinstance(name, str) and ":" in name and name not in frame.columns]
    return {name: name.split(":") for name in lacking if {*name.split(":")} <= {*map(str, frame.columns)}}


def _as_table(model: ScoringModel, data: Any) -> pd.DataFrame:
    if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
        return pd.DataFrame([data])
    if isinstance(data, pd.Series):
        index = pd.Index([0 if data.name is None else data.name], tupleize_cols=False)
        return pd.DataFrame([data.tolist()] if data.dtype == object else data.to_numpy()[None], index, data.index)
    frame = as_frame(data)
    if isinstance(data, pd.DataFrame | Mapping):
        return frame
    if frame.shape[1] != len(model.coding.items):
        raise DataError(
            f"The array has {frame.shape[1]} columns and the model {len(model.coding.items)} items. "
            "Give every item in the model's order, or a DataFrame whose columns name them."
        )
    return frame.set_axis(model.coding.index, axis=1)


def _present(model: ScoringModel, frame: pd.DataFrame) -> Array:
    """Which items have a column. The rest were not given, unless a column looks like one of them misspelt."""
    items, columns = model.coding.items, set(frame.columns)
    present = np.array([item in columns for item in items])
    if present.all():
        return present
    absent, known = [item for item in items if item not in columns], set(items)
    unknown = [column for column in frame.columns if column not in known]
    if unknown:
        _refuse_misspelt(unknown, absent)
    if not present.any():
        remedy = misreading(frame.columns) or f"Name its columns {listed(items)}."
        raise DataError(f"The data has none of the model's items. {remedy}")
    return present


def _refuse_misspelt(unknown: list[Hashable], absent: list[Hashable]) -> None:
    """Names with different numbers, such as item12 and item13, are different items and not a slip."""

    def numbers(name: Hashable) -> tuple[str, ...]:
        return tuple(re.findall(r"0*(\d+)", plain(name)))

    alike: dict[tuple[str, ...], list[Hashable]] = {}
    for item in absent:
        alike.setdefault(numbers(item), []).append(item)
    for column in unknown:
        if (item := lookalike(column, alike.get(numbers(column), ()))) is not None:
            raise DataError(
                f"The data has no column {shown(item)}, but has {shown(column)}, which the model does not know. "
                "Rename that column if it is the item, and drop it if not."
            )


def _recoded(model: ScoringModel, responses: Responses) -> Grid:
    known = set(model.coding.items)
    if unknown := [item for item in responses.coding.items if item not in known]:
        raise DataError(
            f"The model does not know the items {listed(unknown)}. Rename them to its own, "
            f"{listed(model.coding.items, 3)}, or leave them out of the Responses with items=."
        )
    raw = responses.raw()
    found = raw.entries(~np.isnan(raw.values))
    items = model.item_positions(list(responses.coding.items), "The data")[found.item]
    grid = SparseGrid(found.values, items, found.person, (len(model.coding.items), found.shape[1]))
    return grid.with_values(model.coding.encode(grid, responses.persons.index.__getitem__)).compact()


def _person_table(responses: Responses) -> pd.DataFrame:
    """The columns that described the persons of `responses`."""
    persons, roles = responses.persons, responses.persons.roles
    table = persons.predictor_table()
    if persons.group is not None:
        table |= roles.group_table(persons.group)
    if persons.units is not None:
        labels = persons.units.labels.to_frame(index=False).reindex(persons.units.of_rows)
        table |= {name: column.array for name, (_, column) in zip(roles.unit, labels.items(), strict=True)}
    return pd.DataFrame(table, index=persons.index)


def _require_columns(frame: pd.DataFrame, roles: Roles) -> None:
    if absent := [name for name in roles.group_columns if name not in frame.columns]:
        raise DataError(
            f"Persons are scored within their group, and the data has no column {shown(absent[0])}. "
            f"Add it, or put everyone in one of {listed(roles.groups)} with block=."
        )
    if lacking := [column for column in roles.moderators.columns if column not in frame.columns]:
        raise DataError(
            f"Scores depend on the moderators, and the data lacks {listed(lacking)}. Add them, or give everyone the "
            "same values with calibration.at()."
        )
    if lacking := [c for c in (*roles.covariates.columns, *roles.class_covariates.columns) if c not in frame.columns]:
        raise DataError(f"The data lacks the covariates {listed(lacking)}. Add them, or pass covariates=False.")
