"""A table's rows by name and in lavaan's order, for output, other software and messages."""

from typing import NamedTuple

import numpy as np

from contirt.arrays import Array
from contirt.errors import shown
from contirt.model.rows import FIXED, Variable
from contirt.model.style import NAMES
from contirt.model.table import ParameterTable


class Row(NamedTuple):
    """One parameter of a block. An intercept has no `rhs`."""

    lhs: Variable
    op: str
    rhs: Variable | None
    cell: int
    label: str = ""


def variables(table: ParameterTable) -> tuple[list[Variable], list[Variable], list[Variable]]:
    """The factors, items and covariates."""
    return table.variables.of_kind("factor"), table.variables.of_kind("item"), table.variables.of_kind("covariate")


def block_rows(table: ParameterTable, block: int, *, zeros: bool = False) -> list[Row]:
    """The rows of one block, for the items that it answered. Without `zeros`, few that are fixed to zero are listed."""
    named, count = table.variables, table.layout.items
    places = np.flatnonzero(table.rows.block == block)
    rows, seen = table.rows[places], np.append(table.answered[block], np.full(len(named.numbered) - count, True))
    item, is_variance, is_extra = named.item_of[rows.target], rows.lhs == rows.rhs, rows.op == "|"
    of_item = item >= 0
    is_listed = rows.acts | (rows.op == "~1") | (rows.is_loading & ~of_item) | is_variance | (rows.label != "") | zeros
    kept = seen[rows.lhs] & seen[rows.rhs] & is_listed & ~np.isin(rows.target, named.carried)
    kept &= ~(rows.is_loading & np.isin(rows.lhs, named.of_effects))
    kept[of_item & is_variance] &= table.family.has_variance[item[of_item & is_variance]]
    kept &= ~(is_extra | (rows.lhs == named.membership)) | (rows.free != FIXED)
    sections = [
        (rows.lhs == named.membership, 8),
        (is_extra, 7),
        (rows.op == "~1", 6),
        (rows.is_covariance, 4 + np.where(of_item, is_variance - 1, 1 + 0.5 * ~is_variance)),
        (rows.op == "~", 1 + of_item),
    ]
    lhs, rhs = np.where(rows.is_loading, [rows.lhs, rows.rhs], [rows.target, rows.source])
    ranks = np.where(named.item_of >= 0, named.item_of, np.arange(len(named.item_of)))  # a carrier stands as its item
    order = np.lexsort((ranks[rhs], ranks[lhs], np.select(*zip(*sections, strict=True))))
    columns = (column[order[kept[order]]].tolist() for column in (lhs, rows.op, rhs, table.cell[places], rows.label))
    return [
        Row(named.numbered[left], op, None if right == named.one else named.numbered[right], cell, label)
        for left, op, right, cell, label in zip(*columns, strict=True)
    ]


def idle_rows(table: ParameterTable, block: int) -> list[Row]:
    """A zero for each item and covariate that no path touches, without which other software would not know of it."""
    layout, cell, acts = table.layout, table.layout.numbered(), table.acts[block]
    factors, items, covariates = variables(table)
    given = layout.factors + 1
    idle = ~acts.paths[:, given:].any(0)
    if layout.direct:
        idle &= ~(acts.coefs[given:] & table.answered[block]).any(1)
    regressed = acts.coefs[given:].any(0) | np.isin(np.arange(layout.items), layout.correlated)
    unloaded = np.flatnonzero(table.answered[block] & ~acts.loadings.any(1) & ~regressed & bool(factors))
    first = table.variables.numbered[layout.items]
    return [
        *(Row(factors[0], "=~", items[j], cell.loadings[j, 0]) for j in unloaded),
        *(Row(first, "~", covariates[q], cell.paths[0, given + q]) for q in np.flatnonzero(idle)),
    ]


def _crm_name(row: Row) -> str | None:
    if row.op == "=~" and row.rhs is not None:
        return f"alpha[{row.rhs.name}]"
    name = {"~~": "a", "~1": "b"}.get(row.op)
    return f"{name}[{row.lhs.name}]" if name and row.lhs.kind == "item" else None


def describe(table: ParameterTable, positions: Array) -> list[str]:
    """These free parameters in words, for a message."""
    names, table = dict[int, str](), table.whole
    for block in np.flatnonzero(np.isin(table.free.cells, positions).any(1)).tolist():
        for row in block_rows(table, block):
            text = f"{row.lhs.name} {row.op} {row.rhs.name if row.rhs else ''}".strip()
            if not table.rows.written.any():  # the user wrote no syntax, so knows items by a, b and α
                text = _crm_name(row) or text
            where = (
                f" in {shown(table.blocks[block])}"
                if len(table.blocks) > 1 and table.own.cells[block, row.cell]
                else ""
            )
            names.setdefault(table.free.cells[block, row.cell], text + where)
            for term, trends in zip(table.variables.moderators, table.free.trends.cells[block], strict=True):
                names.setdefault(trends[row.cell] if row.cell < len(trends) else FIXED, f"{text} along {term}")
        for name, position in zip(NAMES, table.free.style[block], strict=False):
            names.setdefault(position, f"the style's {name}" + f" in {shown(table.blocks[block])}" * (block > 0))
    return [names[position] for position in positions if position in names]
