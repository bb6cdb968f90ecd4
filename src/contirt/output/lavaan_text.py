"""A fitted model in lavaan's syntax."""

from __future__ import annotations

from collections import Counter
from itertools import combinations

import numpy as np

from contirt.errors import ModelError, listed, shown
from contirt.inference.solution import Solution
from contirt.model.listing import Row, Variable, block_rows, idle_rows, variables
from contirt.model.rows import FIXED
from contirt.model.table import ParameterTable
from contirt.output.recipes import escaped, is_plain, number


def lavaan_lines(solution: Solution, names: dict[Variable, str]) -> list[str]:
    """Block by block, and then the definitions and constraints."""
    labels, blocks = _safe_labels(solution, names), range(len(solution.table.blocks))
    lines = [line for block in blocks for line in _block_lines(solution, block, names, labels)]
    return lines + _formula_lines(solution, labels)


def require_measured(table: ParameterTable, block: int, rows: list[Row]) -> None:
    """Refuse a block whose `rows` give a factor no indicator."""
    measured, marked = {row.lhs for row in rows if row.op == "=~"}, table.measures.sum((0, 1))
    if lacking := [
        each.name for each, has in zip(variables(table)[0], marked, strict=True) if has and each not in measured
    ]:
        raise ModelError(
            f"Group {shown(table.blocks[block])} answered no item of {listed(lacking)}, so the factor cannot be "
            "written for it. Hand on sem_params()."
        )


def start_value(value: float) -> str:
    """An estimate, to four figures."""
    return number(float(f"{value:.4g}"))


def _safe_labels(solution: Solution, names: dict[Variable, str]) -> dict[str, str]:
    """The name in lavaan's text of each label and defined parameter."""
    formulas, taken = solution.table.formulas, set(names.values())
    return {
        name: name if is_plain(name) and name not in taken else f"label.{place}"
        for place, name in enumerate((*formulas.places, *formulas.definitions), 1)
    }


def _formula_lines(solution: Solution, labels: dict[str, str]) -> list[str]:
    """Labels that are one parameter share the first of their names in its rows, so the others are defined by it."""
    formulas, used = solution.table.formulas, _row_labels(solution, labels)
    spelt = {name: used[place] for name, place in formulas.places.items()}
    lines = [f"{labels[name]} := {spelt[name]}" for name in formulas.labels if spelt[name] != labels[name]]
    lines += [f"{labels[name]} := {formulas.definitions[name].text(labels | spelt)}" for name in formulas.order]
    return lines + [
        f"{each.expression.text(labels | spelt)} {'==' if each.is_equality else '>'} 0" for each in formulas.constraints
    ]


def _row_labels(solution: Solution, labels: dict[str, str]) -> dict[tuple[int, int], str]:
    """By block and cell."""
    free, found = solution.table.free.cells, dict[tuple[int, int], str]()
    for name, place in solution.table.formulas.places.items():
        for block, cell in [place] if free[place] == FIXED else np.argwhere(free == free[place]).tolist():
            found.setdefault((block, cell), labels[name])
    return found


def _block_lines(solution: Solution, block: int, names: dict[Variable, str], labels: dict[str, str]) -> list[str]:
    """A line per parameter, which leaves nothing to the defaults of lavaan(), cfa() or sem()."""
    table, cell, named = solution.table, solution.table.layout.numbered(), _row_labels(solution, labels)
    factors, listed_rows = table.variables.numbered[table.layout.items :], block_rows(table, block)
    rows = [*listed_rows, *idle_rows(table, block)]
    require_measured(table, block, rows)
    rows += [
        Row(factors[k], "~~", factors[m], cell.disturbance[k, m])
        for k, m in np.argwhere(np.triu(~table.acts.disturbance[block], 1))
        if (block, cell.disturbance[k, m]) not in named
    ]
    lines, introduced, is_bounded = [], set(), not table.formulas.is_equality.all()
    uses = Counter(table.free.cells[block, row.cell] for row in rows)
    if len(table.blocks) > 1:
        lines += [*[""] * (block > 0), f"# {escaped(table.blocks[block])}", f"group: {block + 1}"]
    lines += [f"{names[each]} =~ 0" for each in variables(table)[0] if (each, "=~") not in {row[:2] for row in rows}]
    for row in rows:
        position, value = table.free.cells[block, row.cell], solution.parameters.cells[block, row.cell]
        modifiers = [number(value)]
        if position != FIXED:
            first_loading = row.op == "=~" and row.lhs not in introduced
            # lavaan ignores an inequality that its start values are exactly on.
            starts = [] if is_bounded and (block, row.cell) in named else [f"start({start_value(value)})"]
            modifiers = ["NA"] * first_loading + starts
            if (block, row.cell) not in named and (uses[position] > 1 or not table.own.cells[block, row.cell]):
                modifiers.append(f"eq.{position + 1}")
            if solution.at_floor[position]:
                modifiers.append(f"lower({number(value)})")
        modifiers += [named[block, row.cell]] if (block, row.cell) in named else []
        introduced.add(row.lhs)
        op, rhs = ("~", "1") if row.rhs is None else (row.op, names[row.rhs])
        lines.append(f"{names[row.lhs]} {op} {' + '.join(f'{modifier}*{rhs}' for modifier in modifiers)}")
    outcomes = [each for each, flags in zip(variables(table)[1], table.measures[block], strict=True) if not flags.any()]
    written = {frozenset((row.lhs, row.rhs)) for row in rows if row.op == "~~"}
    for pair in combinations((*variables(table)[0], *outcomes), 2) if solution.is_structural else ():
        lines += [] if frozenset(pair) in written else [f"{names[pair[0]]} ~~ 0*{names[pair[1]]}"]
    return lines
