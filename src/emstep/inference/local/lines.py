"""Many long vectors with few entries each, and matrices that fall into blocks."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy

from emstep.arrays import Array
from emstep.executors.threads import Workers

Matrix: TypeAlias = Any  # An array, or a sparse one where that multiplies more quickly.
_FULL, _SMALL = 0.03, 2**16


class Lines:
    """Vectors of one `length`. They go in and come out dense, but their zeros take no room."""

    def __init__(self, length: int, lines: Iterable[Array] = ()) -> None:
        self.length = length
        self.places: list[Array] = []
        self._values: list[Array] = []
        for line in lines:
            self.append(line)

    def append(self, line: Array) -> None:
        self.places.append(at := (line != 0).nonzero()[0])
        self._values.append(line[at])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Array:
        line = np.zeros(self.length)
        line[self.places[index]] = self._values[index]
        return line

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def matrix(self) -> Matrix:
        """Return a matrix with a row for each line."""
        rows = np.repeat(np.arange(len(self)), [*map(len, self.places)])
        values, shape = np.concatenate([[], *self._values]), (len(self), self.length)
        if _is_sparse(len(values), shape):
            return scipy.sparse.csr_array((values, (rows, self._all_places())), shape)
        matrix = np.zeros(shape)
        matrix[rows, self._all_places()] = values
        return matrix

    def extent(self) -> Array:
        """Return the most that any line moves each entry."""
        extent = np.zeros(self.length)
        np.maximum.at(extent, self._all_places(), abs(np.concatenate([[], *self._values])))
        return extent

    def blend(self) -> Array:
        """Return a sum of all the lines in which none cancels another."""
        return np.asarray(np.cos(np.arange(len(self))) @ self.matrix())

    def _all_places(self) -> Array:
        return np.concatenate([np.empty(0, np.intp), *self.places])


def _is_sparse(n_values: int, shape: tuple[int, ...]) -> bool:
    return math.prod(shape) > max(n_values / _FULL, _SMALL)


def compact(array: Array) -> Matrix:
    is_sparse = _is_sparse(int(np.count_nonzero(array)), array.shape)
    return scipy.sparse.csr_array(array) if is_sparse else array


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def pivoted_qr(matrix: Array) -> tuple[Array, Array]:
    """Return the triangle, and the order in which the columns were taken."""
    qr = scipy.linalg.qr  # This may load SciPy's BLAS, which only a later `Workers` can limit.
    with Workers():
        triangle, order = qr(matrix, mode="r", pivoting=True)
    return triangle, order


def block_eigh(matrix: Array) -> tuple[Array, Array]:
    """Like `eigh`, in no order. Parameters with no tie to the others are solved by themselves."""
    values, vectors = matrix.diagonal().copy(), np.eye(len(matrix))
    ties = (matrix != 0) | (matrix.T != 0)
    left = ties.sum(1) > ties.diagonal()
    while left.any():
        block = new = np.arange(len(left)) == left.argmax()
        while (new := ties[new].any(0) & ~block).any():
            block = block | new
        left &= ~block
        square = np.ix_(at := np.flatnonzero(block), at)
        values[at], vectors[square] = np.linalg.eigh(matrix[square])
    return values, vectors


def correlation_spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the roots of the diagonal, and the eigenvalues and vectors once that is made 1."""
    sizes = np.sqrt(abs(matrix.diagonal()))
    values, vectors = block_eigh(matrix / sizes / sizes[:, None])
    return sizes, values, vectors
