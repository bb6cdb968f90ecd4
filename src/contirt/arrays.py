"""Array types, and linear algebra on one small matrix per person.

Persons run along the last axis, so a stack of K × K matrices has the shape (..., K, K, persons).
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a NumPy array or a SciPy sparse array
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None

_BANDED = 2400
_BANDS = 5
_WORTH_A_LOOP = 20_000  # products for each row


def spans(count: int, size: float) -> Iterator[slice]:
    """Slices of about equal length, at most `size`, that cover `count` elements."""
    pieces = -(-count // max(int(size), 1))
    for piece in range(pieces):
        yield slice(count * piece // pieces, count * (piece + 1) // pieces)


def private_stream(purpose: str) -> np.random.Generator:
    """Repeatable random numbers that are not those of any small seed, which may have drawn the user's data."""
    return np.random.default_rng(list(purpose.encode()))


def invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of symmetric matrices. The latter is NaN unless positive definite."""
    size = matrices.shape[-2]
    if size == 1:
        return 1 / matrices, np.log(matrices[..., 0, 0, :])
    swept = matrices.copy()
    pivots = np.empty((*swept.shape[:-3], *swept.shape[-2:]), swept.dtype)
    for k in range(size):
        pivots[..., k, :] = swept[..., k, k, :]
        row = swept[..., k, :, :] / pivots[..., k : k + 1, :]
        swept -= row[..., :, None, :] * swept[..., k : k + 1, :, :]
        swept[..., :, k, :] = swept[..., k, :, :] = row
        swept[..., k, k, :] = -1 / pivots[..., k, :]
    return -swept, np.log(pivots).sum(-2)


def cholesky(matrices: Array) -> Array:
    """Lower-triangular roots of a (K, K, persons) stack."""
    rest, root = matrices.copy(), np.zeros_like(matrices)
    for k in range(len(matrices)):
        column = root[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
        rest[k + 1 :, k + 1 :] -= column[1:, None] * column[None, 1:]
    return root


def apply(matrices: Array, vectors: Array) -> Array:
    """Each person's matrix times their vector. A last axis of length one serves every person."""
    if matrices.shape[-2] == 1:
        return matrices[..., 0, :] * vectors
    if matrices.shape[-1] == 1:
        return matrices[..., 0] @ vectors
    return np.einsum("...kln,...ln->...kn", matrices, vectors)


def dot(left: Array, right: Array) -> Array:
    """The inner product of each person's two vectors."""
    if left.shape[-2] == 1:
        return left[..., 0, :] * right[..., 0, :]
    return np.einsum("...kn,...kn->...n", left, right)


def diagonal(matrices: Array) -> Array:
    """A writable view of the diagonals of (..., K, K) matrices."""
    return np.einsum("...kk->...k", matrices)


def outer(vectors: Array) -> Array:
    """Each (..., K) vector's outer product with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def dense(matrix: Matrix) -> Array:
    """`matrix` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def added(one: Any, other: Any) -> Any:
    """The sum of two numbers or matrices, or of two tuples of them."""
    return tuple(map(added, one, other)) if isinstance(one, tuple) else one + other


def add_at(matrix: Array, positions: Array, part: Array) -> None:
    """Add `part` to these rows and columns of `matrix`. Repeated positions add up."""
    if len(positions) == len(matrix) and (positions == np.arange(len(matrix))).all():
        matrix += part
    else:
        np.add.at(matrix.reshape(-1), (positions[:, None] * len(matrix) + positions).ravel(), part.ravel())


def add_gram(total: Array, matrix: Matrix) -> None:
    """Add `gram(matrix)` to `total`; to a large one in bands, so that it needs no second copy."""
    if len(total) <= _BANDED or not isinstance(matrix, np.ndarray):
        total += gram(matrix)
        return
    for band in spans(len(total), _BANDED / 3):
        part = matrix[band] @ matrix[: band.stop].T
        total[band, : band.stop] += part
        total[: band.start, band] += part[:, : band.start].T


def gram(matrix: Matrix) -> Array:
    """`matrix @ matrix.T`, as a NumPy array."""
    if isinstance(matrix, np.ndarray):
        return matrix @ matrix.T
    if matrix.nnz**2 > _WORTH_A_LOOP * np.prod(matrix.shape, dtype=float):
        return _gram_by_patterns(matrix.tocsr(), matrix.tocsc())
    return (matrix @ matrix.T).toarray()


def _gram_by_patterns(rows: Matrix, columns: Matrix) -> Array:
    """SciPy's product knows neither of the symmetry, nor that an item's rows have their entries in the same places.

    Here such rows are one dense block, which multiplies only the columns that it has and the rows from its band on.
    """
    rows.sort_indices()
    patterns: dict[bytes, list[int]] = {}
    for row, (start, stop) in enumerate(pairwise(rows.indptr.tolist())):
        patterns.setdefault(rows.indices[start:stop].tobytes(), []).append(row)
    alike, result = list(patterns.values()), np.zeros((rows.shape[0],) * 2)
    rank, first = np.argsort(np.concatenate(alike)).astype(columns.indices.dtype), 0
    later = sparse.csr_array((columns.data, rank[columns.indices], columns.indptr), columns.shape[::-1])
    for band in spans(len(alike), len(alike) / _BANDS):
        row = first
        for members in alike[band]:
            entries = [slice(*rows.indptr[each : each + 2]) for each in members]
            own = np.column_stack([rows.data[each] for each in entries])
            result[row : (row := row + len(members)), first:] = (later[rows.indices[entries[0]]].T @ own).T
        result[row:, first:row] = result[first:row, row:].T
        later, first = later[:, row - first :], row
    return result.take(rank, 0).take(rank, 1)
