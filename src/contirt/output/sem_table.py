"""A solution's parameters as lavaan lays them out."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from contirt.arrays import Array, Matrix, diagonal
from contirt.inference.quantities import chooser, label_of, standard_errors
from contirt.inference.solution import Solution
from contirt.inference.standardised import standardise
from contirt.inference.trends import listed_trends, trend_values
from contirt.model.blocks import under_blocks
from contirt.model.listing import Row, block_rows
from contirt.model.parameters import Parameters
from contirt.model.style import NAMES


class SemRows:
    """The rows of every block, their trends as regressions on the moderators, the defined parameters, and any style."""

    def __init__(self, solution: Solution) -> None:
        table = self.table = solution.table.whole
        self.solution = solution
        zeros = solution.spec.preset.is_lavaan
        found = [(block, row) for block in range(len(table.blocks)) for row in block_rows(table, block, zeros=zeros)]
        self.blocks, self.rows = [block for block, _ in found], list[Row](row for _, row in found)
        self.cells, self.defined = (self.blocks, [row.cell for row in self.rows]), list(table.formulas.definitions)
        self.trends, self.style = listed_trends(table), np.nonzero(table.free.style[:: table.layout.classes] >= 0)
        groups = solution.responses.persons.roles.groups
        self.defined += [NAMES[kind] + label_of([*groups[group:][:1]]) for group, kind in zip(*self.style, strict=True)]

    def names(self) -> dict[str, list[object]]:
        """The columns that say what each row is."""
        table, defined = self.table, self.defined
        columns: dict[str, list[object]] = {
            "lhs": [*(row.lhs.name for row in self.rows), *(each.label for each in self.trends), *defined],
            "op": [*(row.op for row in self.rows), *["~"] * len(self.trends), *[":="] * len(defined)],
            "rhs": [
                *("" if row.rhs is None else row.rhs.name for row in self.rows),
                *(table.variables.moderators[each.term] for each in self.trends),
                *(each.line.partition(":=")[2].replace(" ", "") for each in table.formulas.definitions.values()),
                *["style"] * len(self.style[0]),
            ],
            "block": [
                *(table.blocks[block] for block in (*self.blocks, *(each.block for each in self.trends))),
                *[self._no_block] * len(defined),
            ],
        }
        if table.layout.has_levels:
            columns["level"] = [*self.levels, *[0] * len(defined)]
        return columns

    @cached_property
    def levels(self) -> list[int]:
        """Of each row: 2 if what it explains is a cluster's."""
        layout, flags = self.table.layout, self.table.layout.filled(1)
        upper = list(layout.upper)
        flags.paths[upper] = flags.paths[:, upper] = flags.disturbance[upper] = 2
        if self.table.variables.hidden:  # its items have their intercepts themselves
            flags.intercepts[:] = 2
        return flags.cells[[row.cell for row in self.rows]].tolist()

    @property
    def _no_block(self) -> object:
        blocks = self.table.blocks
        return blocks[0] if len(blocks) == 1 else ""

    @property
    def labels(self) -> list[str]:
        """The user's label of each row, if it has one."""
        return [*(row.label for row in self.rows), *[""] * len(self.trends), *self.defined]

    def named(self) -> dict[str, int]:
        """The rows that `params` names beside those of items: free paths and covariances, labels and definitions."""
        table, found = self.table, dict[str, int]()
        for place, (block, row) in enumerate(zip(self.blocks, self.rows, strict=True)):
            is_path = row.rhs and row.lhs != row.rhs and row.op != "|" and (row.op, row.rhs.kind) != ("=~", "item")
            if is_path and row.rhs and table.free.cells[block, row.cell] >= 0:
                where = label_of([table.blocks[block]] if len(table.blocks) > 1 else [])
                level = ".l2" * (table.as_lavaan and table.layout.has_levels and self.levels[place] == 2)
                found[f"{row.lhs.name}{row.op}{row.rhs.name}{level}{where}"] = place
        for place, each in enumerate(self.trends, len(self.rows)):
            where = label_of([table.blocks[each.block]] if len(table.blocks) > 1 else [])
            found[f"{each.label}~{table.variables.moderators[each.term]}{where}"] = place
        for place, label in enumerate(self.labels):
            found |= {label: place} if label and label not in found else {}
        return found

    def _derived(self, parameters: Parameters) -> Array:
        formulas, moderators = self.table.formulas, self.solution.responses.persons.roles.moderators
        defined = formulas.named(parameters)[..., len(formulas.labels) :]
        style = parameters.style[..., self.style[0] * self.table.layout.classes, self.style[1]]
        return np.concatenate([trend_values(self.trends, moderators, parameters), defined, style], -1)

    def values(self, parameters: Parameters) -> Array:
        """(..., rows), at any parameters of the solution's table."""
        return self._listed(self._joined(parameters))

    def _joined(self, parameters: Parameters) -> Parameters:
        """A growth model is fitted on its level's scale, and shown on its first occasion's."""
        join = self.solution.table.join
        if join is None:
            return parameters
        return join.joined(self.solution.reported(parameters) if self.solution.spec.growth else parameters)

    def _listed(self, parameters: Parameters) -> Array:
        if parameters.layout.extras:
            reported = parameters.reported_extras()
            (parameters := parameters.copy()).extras[:] = reported
        return np.concatenate([parameters.cells[..., *self.cells], self._derived(parameters)], -1) + 0.0

    def standardised(self, latent_only: bool = False) -> Callable[..., Array]:
        """The same as a function that standardises first, by default at the fit's covariance of the covariates."""
        latent, fitted = len(self.table.factors) if latent_only else None, self.solution.covariate_moments[1]
        step = self.solution.table.layout.occasions or 1
        gaps = np.repeat([0.0, np.nan, 0.0], [len(self.rows), len(self.trends), len(self.defined)])
        return lambda parameters, cov=fitted: (
            gaps + self._listed(standardise(self._joined(parameters), cov[..., ::step, :, :], latent))
        )

    @cached_property
    def jacobian(self) -> Matrix:
        """Of `values`, by the free parameters."""
        table, x = self.table, self.solution.x
        if table.layout.extras or self.solution.spec.growth:
            slopes = np.nan_to_num(self.solution.table.jacobian(self.values, x))
            return sparse.csr_array(np.where(abs(slopes) < 1e-12, 0.0, slopes))
        own = chooser(table.free.cells[self.cells], table.size)
        return (
            sparse.vstack([own, table.jacobian(self._derived, x)], format="csr") if self.defined or self.trends else own
        )

    def errors(self) -> Array:
        """Of `values`: zero for what is fixed, and NaN for what is on a boundary or rests on nothing else."""
        flags, sizes = self.solution.without_error, abs(self.jacobian)
        return np.where(
            (sizes @ flags > 0) & (sizes @ ~flags == 0), np.nan, standard_errors(self.solution, self.jacobian)
        )


def sem_table(
    solution: Solution, standardized: bool = False, level: float = 0.95, *, trends: bool = True
) -> pd.DataFrame:
    """The table of `sem_params()`."""
    rows, table = SemRows(solution), solution.table
    est, reference = rows.values(solution.parameters), solution.reference(rows.jacobian)
    se = rows.errors()
    z, reach = est / np.where(se > 0, se, np.nan), np.where(se > 0, reference.reach(1 - level) * se, se)
    columns = rows.names() | {"est": est, "se": se, "z": z, "pvalue": reference.pvalue(z), "label": rows.labels}
    columns |= {"lower": est - reach, "upper": est + reach}
    if standardized:
        values = rows.standardised()(solution.parameters)
        jacobian = np.nan_to_num(table.jacobian(rows.standardised(), solution.x))
        is_held = np.pad(
            np.append(solution.held, False)[table.whole.free.cells[rows.cells]], (0, len(est) - len(rows.rows))
        )
        is_held |= np.isnan(se) & bool(solution.pinned)
        errors = np.where(np.isnan(values) | is_held, np.nan, standard_errors(solution, jacobian))
        errors[errors < 1e-10] = 0.0  # as of a variance of 1
        reach = np.where(errors > 0, solution.reference(jacobian).reach(1 - level) * errors, errors)
        columns |= {"std_lv": rows.standardised(True)(solution.parameters), "std_all": values, "std_all_se": errors}
        columns |= {"std_all_lower": values - reach, "std_all_upper": values + reach}
    whole = pd.DataFrame(columns)
    return whole if trends or not rows.trends else whole.drop(whole.index[len(rows.rows) :][: len(rows.trends)])


def beyond_items(solution: Solution, rows: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Of the rows of `sem_table`: those of growth or cluster factors, and the relations among other variables."""
    table, op, lhs = solution.table, rows["op"], rows["lhs"]
    is_hidden = lhs.isin([each.name for each in table.variables.hidden])
    relates = op.isin(["~", "~~", ":="]) | ((op == "=~") & rows["rhs"].isin(table.factors))
    if table.join:  # an item's residuals over time are many, and of little interest
        relates &= (op != "~~") | lhs.isin(table.whole.factors)
    return is_hidden & (op != "=~"), relates & ~is_hidden & (lhs != rows["rhs"])


def by_variable(solution: Solution, parts: list[pd.DataFrame] | list[pd.Series]) -> pd.DataFrame | pd.Series:
    """Each block's table, under an index level `block` if there are several."""
    if len(parts) == 1:
        return parts[0]
    whole, positions = pd.concat(parts), np.arange(len(parts)).repeat([len(part) for part in parts])
    return whole.set_axis(under_blocks(solution.table.blocks, positions, whole.index))


def r_squared(solution: Solution) -> pd.Series:
    """The table of `r2()`."""
    table, cells = solution.table, standardise(solution.parameters, solution.covariate_moments[1])
    rows, named, parts = table.rows, table.variables, []
    left = np.hstack([cells.psi, diagonal(cells.disturbance)])
    for block, answered in enumerate(table.answered):
        own = rows[(rows.block == block) & rows.acts & (rows.is_loading | (rows.op == "~"))]
        chosen = [n for n in (*named.observed[answered], *named.latent) if n in set(own.target.tolist())]
        index = pd.Index([named.numbered[n].name for n in chosen], name="variable", tupleize_cols=False)
        parts.append(pd.Series(1 - left[block, chosen], index, name="r2"))
    return by_variable(solution, parts)


def standardised_loadings(solution: Solution) -> Array:
    """(blocks, items, factors); zero where an item is no indicator."""
    table, cells = solution.table, standardise(solution.parameters, solution.covariate_moments[1])
    return np.where(table.measures, cells.slopes[:, table.variables.observed, : len(table.factors)], 0.0)


def loadings(solution: Solution) -> pd.DataFrame:
    """The table of `loadings()`."""
    table, values = solution.table, standardised_loadings(solution)
    shown, index = table.measures.any((0, 2)) & table.answered, solution.responses.coding.index
    columns = pd.Index(table.factors, name="factor")
    return by_variable(solution, [pd.DataFrame(v[s], index[s], columns) for v, s in zip(values, shown, strict=True)])
