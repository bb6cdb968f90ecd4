"""The Cholesky factor of an information matrix. Groups that share no parameter are factored one by one."""

import numpy as np
from scipy.linalg import lapack

from contirt.arrays import Array, diagonal, spans

_WORTH_SPLITTING = 300


def independent_spans(*matrices: Array) -> list[slice]:
    """The runs of parameters outside whose squares all of these symmetric matrices are zero."""
    size = len(matrices[0])
    if size < _WORTH_SPLITTING or any(matrix[0, -1] for matrix in matrices):
        return [slice(0, size)] if size else []
    last = np.max([size - 1 - (matrix[:, ::-1] != 0).argmax(1) for matrix in matrices], 0)
    ends = np.flatnonzero(np.maximum.accumulate(last) == np.arange(size)) + 1
    return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]


class Factorisation:
    """Of a symmetric matrix scaled to a unit diagonal, with `damping` added to that diagonal."""

    def __init__(self, matrix: Array, damping: float = 0.0) -> None:
        self.scale = 1 / np.sqrt(abs(diagonal(matrix)) + 1e-30)
        self.roots: list[tuple[slice, Array]] = []
        self.is_positive = True
        for span in independent_spans(matrix):
            scaled = matrix[span, span] * self.scale[span]
            scaled *= self.scale[span, None]
            diagonal(scaled)[:] += damping
            root, failed = lapack.dpotrf(scaled.T, overwrite_a=True)
            self.is_positive &= not failed and bool((diagonal(root) ** 2 > 1e-11).all())
            if not self.is_positive:
                break
            self.roots.append((span, root))

    @classmethod
    def damped(cls, matrix: Array) -> "Factorisation":
        """With just enough damping to make it positive definite."""
        for damping in (0, *10.0 ** np.arange(-7, 16)):
            if (factor := cls(matrix, damping)).is_positive:
                break
        return factor

    def solve(self, vector: Array) -> Array:
        """The matrix's inverse times `vector`."""
        result = vector * self.scale
        for span, root in self.roots:
            result[span] = lapack.dpotrs(root, result[span])[0]
        return result * self.scale

    def inverse(self) -> Array:
        """The matrix's inverse; NaN unless it is positive definite. It takes the place of the factor."""
        shape = (len(self.scale),) * 2
        if not self.is_positive:
            return np.full(shape, np.nan)
        parts = [(span, lapack.dpotri(root, overwrite_c=True)[0].T) for span, root in self.roots]
        for span, part in parts:
            for band in spans(len(part), _WORTH_SPLITTING):  # fills the upper triangle
                part[band, band.start :] += part[band.start :, band].T
            diagonal(part)[:] /= 2
            part *= self.scale[span]
            part *= self.scale[span, None]
        self.roots = []
        if len(parts) == 1:
            return parts[0][1]
        result = np.zeros(shape)
        for span, part in parts:
            result[span, span] = part
        return result

    def least_eigenvalue(self) -> float:
        """Roughly that of the scaled matrix; zero if it is not positive."""
        if not self.is_positive:
            return 0.0
        return min((float(lapack.dpocon(root, 1.0)[0]) for _, root in self.roots), default=1.0)
