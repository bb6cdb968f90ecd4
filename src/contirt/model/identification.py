"""Whether a model's parameters could be determined by any data: the rank of its moments' Jacobian."""

import numpy as np

from contirt.arrays import Array, outer
from contirt.model.cells import CellMap
from contirt.model.table import ParameterTable

_MOST_ENTRIES = 5e7  # of one block's Jacobian


def moment_slopes(cells: CellMap, x: Array, block: int, seen: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
    """A block's free parameters, and by each the derivatives of the `seen` variables' means and lower triangle.

    `mean` and `cov` are those of the covariates.
    """
    positions = np.unique(cells.free.cells[block][cells.free.cells[block] >= 0])
    rows, columns = (seen[places] for places in np.tril_indices(len(seen)))
    jacobian = np.empty((len(positions), len(seen) + len(rows)))
    own = CellMap(cells.free[[block]], cells.values[[block]])
    for slopes, position in zip(jacobian, positions, strict=True):
        means, covs = own.expand(x + 1e-30j * (np.arange(len(x)) == position))[0].implied(mean, cov)
        slopes[:] = np.append(means[seen], covs[rows, columns]).imag * 1e30
    return positions, jacobian


def undetermined(table: ParameterTable) -> Array:
    """The free parameters that can change together without changing any mean or covariance.

    It looks at an arbitrary point, so it also serves where the estimates are improper and their information says
    nothing. It finds none in a model that has extra parameters, whose responses say more than moments do, or
    that is too large.
    """
    table = table.whole
    layout, rng = table.layout, np.random.default_rng(0)
    x = rng.uniform(0.4, 1.0, table.size)
    given = rng.normal(size=layout.covariates), np.eye(layout.covariates)
    products = np.zeros((table.size, table.size))
    for block, free in enumerate(table.free.cells):
        positions = np.unique(free[free >= 0])
        seen = np.flatnonzero(np.append(np.full(layout.covariates, True), table.answered[block]))
        if layout.extras or layout.styled or layout.upper or len(positions) * len(seen) ** 2 > _MOST_ENTRIES:
            return np.empty(0, dtype=int)
        jacobian = moment_slopes(table, x, block, seen, *given)[1]
        products[np.ix_(positions, positions)] += jacobian @ jacobian.T
    if table.constraints is not None:
        normals = np.nan_to_num(table.jacobian(table.constraints.values, x))[table.constraints.is_equality]
        products += normals.T @ normals
    kept = np.setdiff1d(np.flatnonzero(~table.is_trend), table.free.logits)
    products = products[np.ix_(kept, kept)]
    values, vectors = np.linalg.eigh(products / outer(np.sqrt(np.diag(products) + 1e-300)))
    return kept[(vectors[:, values < 1e-12] ** 2).sum(1) > 1e-6]
