"""Products of matrices and np.linalg, on traced arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmc.graph.array import FUNCTIONS, Traced, lift, operand
from fastmc.graph.trace import Trace

MAX_ORDER = 2000  # of a matrix that is factorised at every gradient
_FEW_PRODUCTS = 64


def _is_sparse(value: Any) -> bool:
    return hasattr(type(value), "tocoo")


def _over_batches(function: Callable[..., Any], *matrices: Any) -> Any:
    batch = np.broadcast_shapes(*(matrix.shape[:-2] for matrix in matrices))
    spread = [np.broadcast_to(matrix, batch + matrix.shape[-2:]) for matrix in matrices]
    results = np.stack([function(*(matrix[index] for matrix in spread)) for index in np.ndindex(batch)])
    return results.reshape(batch + results.shape[1:])


def _constant_by_vector(g: Trace, matrix: Any, x: Traced) -> Traced:
    if _is_sparse(matrix):
        entries = matrix.tocsr().tocoo()
        if entries.nnz == 0:
            return lift(g, np.zeros(matrix.shape[0]))
        node = g.scatter((entries.data * x[entries.col]).node, entries.row, matrix.shape[0])
    else:
        node = g.matvec(g.matrix(matrix), x.node)
    return Traced(g, node, matrix.shape[:1])


def _matmul(g: Trace, a: Any, b: Any) -> Any:
    a, b = (x if _is_sparse(x) else operand(g, x) for x in (a, b))
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not match.")
    if 0 in a.shape + b.shape:
        return np.zeros(a.shape) @ np.zeros(b.shape)
    if a.ndim == b.ndim == 1:
        return np.sum(1.0 * a * b)
    if b.ndim == 1 and not isinstance(a, Traced):
        return _constant_by_vector(g, a, b) if a.ndim == 2 else (a.reshape(-1, len(b)) @ b).reshape(a.shape[:-1])
    if a.ndim == 1 and b.ndim == 2 and not isinstance(b, Traced):
        return _constant_by_vector(g, b.T, a)
    if a.ndim == 1 or b.ndim == 1:
        return _matmul(g, a, b[:, None])[..., 0] if b.ndim == 1 else _matmul(g, a[None], b)[..., 0, :]
    if a.ndim > 2 or b.ndim > 2:
        return _over_batches(np.matmul, a, b)
    (n, m), k = a.shape, b.shape[1]
    if not isinstance(a, Traced) and (n >= k or _is_sparse(a)):
        return np.stack([_constant_by_vector(g, a, b[:, j]) for j in range(k)], axis=1)
    if not isinstance(b, Traced) and (k >= n or _is_sparse(b)):
        return np.stack([_constant_by_vector(g, b.T, row) for row in a])
    if n * m * k <= _FEW_PRODUCTS or m == 1:
        return np.sum(a[:, None, :] * b.T, axis=-1)
    return Traced(g, g.make("matmul", (lift(g, a).node, lift(g, b).node), n * k, (n, m, k)), (n, k))


def _dot(g: Trace, a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    if np.ndim(b) > 2:
        g.refuse("it takes np.dot with an array of over two axes", "Use @.")
    return _matmul(g, a, b)


def _einsum(g: Trace, subscripts: str, *arrays: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if "." in subscripts or any(len(set(term)) < len(term) for term in terms):
        g.refuse(f"it takes np.einsum of {subscripts!r}", "Give each axis of an array a letter of its own.")
    output = output if arrow else "".join(sorted(letter for letter in set(inputs) - {","} if inputs.count(letter) == 1))
    letters, product = output + "".join(sorted(set(inputs) - {",", *output})), 1.0
    for term, array in zip(terms, arrays, strict=True):
        ordered = np.transpose(operand(g, array), [term.index(letter) for letter in letters if letter in term])
        product = product * ordered[tuple(slice(None) if letter in term else None for letter in letters)]
    return np.sum(product, axis=tuple(range(len(output), len(letters))))


def _square(function: Callable[..., Any]) -> Callable[..., Any]:
    """Checks a square matrix, and takes a stack of them one by one."""

    def checked(g: Trace, a: Any, *others: Any) -> Any:
        if (a := operand(g, a)).ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise np.linalg.LinAlgError(f"The last two axes must be square, but the shape is {a.shape}.")
        if a.shape[-1] > MAX_ORDER:
            g.refuse(f"it factorises a matrix of order {a.shape[-1]:,}", f"The most is {MAX_ORDER:,}.")
        if max(x.ndim for x in (a, *others)) > 2:
            return _over_batches(lambda *parts: function(g, *parts), a, *others)
        return function(g, a, *others)

    return checked


@_square
def _cholesky(g: Trace, a: Traced) -> Any:
    return np.tril(Traced(g, g.make("cholesky", (a.node,), a.size, (len(a),)), a.shape))


def _triangle(a: Traced) -> str:
    """The suffix of the solver for a matrix that is known to be triangular."""
    return "_lower" if not np.triu(a.references, 1).any() else "" if np.tril(a.references, -1).any() else "_upper"


@_square
def _solve_columns(g: Trace, a: Any, b: Any) -> Any:
    if len(a) != len(b):
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not match.")
    if not isinstance(a, Traced):
        return np.linalg.inv(a) @ b
    return Traced(g, g.make(f"solve{_triangle(a)}", (a.node, lift(g, b).node), b.size, b.shape), b.shape)


def _solve(g: Trace, a: Any, b: Any) -> Any:
    b = operand(g, b)
    return _solve_columns(g, a, b[:, None])[..., 0] if b.ndim == 1 else _solve_columns(g, a, b)


@_square
def _log_det_and_sign(g: Trace, a: Traced) -> Any:
    if _triangle(a):
        return np.stack([np.log(np.abs(np.diag(a))).sum(), np.prod(np.sign(np.diag(a)))])
    return Traced(g, g.make("log_det", (a.node,), 2, (len(a),)), (2,))


def _slogdet(g: Trace, a: Any) -> Any:
    both = _log_det_and_sign(g, a)
    return type(np.linalg.slogdet(np.eye(1)))(both[..., 1], both[..., 0])


def _determinant(g: Trace, a: Any) -> Any:
    sign, log_size = _slogdet(g, a)
    return sign * np.exp(log_size)


def _norm(g: Trace, x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None or (ord in (1, 2) and (x.ndim == 1 or isinstance(axis, int))):
        return np.sum(np.abs(x) if ord == 1 else x * x, axis, keepdims=keepdims) ** (1 / (ord or 2))
    g.refuse(f"it takes a norm with ord={ord!r}", "Write it out with np.sum or np.max.")


FUNCTIONS |= {
    "matmul": _matmul,
    "dot": _dot,
    "vdot": lambda g, a, b: _dot(g, np.ravel(a), np.ravel(b)),
    "inner": lambda g, a, b: _dot(g, a, np.transpose(b)),
    "outer": lambda g, a, b: np.ravel(operand(g, a))[:, None] * np.ravel(operand(g, b)),
    "einsum": _einsum,
    "cholesky": _cholesky,
    "solve": _solve,
    "inv": lambda g, a: _solve_columns(g, a, np.eye(a.shape[-1])),
    "slogdet": _slogdet,
    "det": _determinant,
    "norm": _norm,
}
