"""`torch.linalg`, in terms of the few factorizations that a backend lowers."""

from typing import Any

import torch
from torch import Tensor

from vkdelegate.edge.primitives import ORTHOGONALIZED, ROW_ORDER, UNLESS
from vkdelegate.passes.decompositions.tables import decomposes

_factor = torch.linalg.lu_factor_ex
_solve_triangular = torch.linalg.solve_triangular


def _identity(like: Tensor, rows: Any, columns: Any) -> Tensor:
    return torch.eye(rows, columns, dtype=like.dtype).expand(*like.shape[:-2], rows, columns)


def _least_side(x: Tensor) -> Any:
    return torch.sym_min(x.shape[-2], x.shape[-1])


@decomposes(".linalg_lu_solve")
def lu_solve(lu: Tensor, pivots: Tensor, b: Tensor, left: bool, transposed: bool) -> Tensor:
    if not left:
        return lu_solve(lu, pivots, b.mT, True, not transposed).mT
    order, b = torch.broadcast_tensors(ROW_ORDER(pivots, lu.shape[-1])[..., None], b)
    if transposed:
        y = _solve_triangular(lu.mT, b, upper=False)
        y = _solve_triangular(lu.mT, y, upper=True, unitriangular=True)
        return y.scatter(-2, order, y)
    y = _solve_triangular(lu, b.gather(-2, order), upper=False, unitriangular=True)
    return _solve_triangular(lu, y, upper=True)


def _checked(x: Tensor, info: Tensor, wanted: bool) -> Any:
    return UNLESS(x, info != 0, "Singular") if wanted else x


@decomposes("._linalg_solve_ex")
def solve(a: Tensor, b: Tensor, left: bool, checks: bool) -> Any:
    is_vector = b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1])
    lu, pivots, info = _factor(a)
    x = lu_solve(lu, pivots, b[..., None] if is_vector else b, left, False)
    return _checked(x[..., 0] if is_vector else x, info, checks), None, None, info


@decomposes(".linalg_inv_ex")
def inverse(a: Tensor, checks: bool) -> Any:
    lu, pivots, info = _factor(a)
    x = lu_solve(lu, pivots, _identity(a, *a.shape[-2:]), True, False)
    return _checked(x, info, checks), info


def _signed_diagonal(a: Tensor) -> Tensor:
    """Its product is the determinant."""
    lu, pivots, _ = _factor(a)
    is_moved = pivots != torch.arange(1, a.shape[-1] + 1, dtype=torch.int32)
    return torch.where(is_moved, -lu.diagonal(0, -2, -1), lu.diagonal(0, -2, -1))


@decomposes("._linalg_det")
def determinant(a: Tensor) -> Any:
    return _signed_diagonal(a).prod(-1), None, None


@decomposes("._linalg_slogdet")
def log_determinant(a: Tensor) -> Any:
    diagonal = _signed_diagonal(a)
    return diagonal.sign().prod(-1), diagonal.abs().log().sum(-1), None, None


@decomposes(".lu_unpack")
def lu_unpack(lu: Tensor, pivots: Tensor, has_data: bool, has_pivots: bool) -> Any:
    rows, side, nothing = lu.shape[-2], _least_side(lu), lu.new_empty(0)
    lower = lu[..., :side].tril(-1) + _identity(lu, rows, side)
    exchanges = ROW_ORDER(pivots, rows)[..., None, :] == torch.arange(rows)[:, None]
    triangles = (lower, lu[..., :side, :].triu()) if has_data else (nothing, nothing)
    return exchanges.to(lu.dtype) if has_pivots else nothing, *triangles


@decomposes(".linalg_lu")
def lu(a: Tensor, pivots: bool) -> Any:
    packed, exchanges, _ = _factor(a, pivot=pivots)
    return lu_unpack(packed, exchanges, True, True)


@decomposes(".cholesky")
def cholesky(a: Tensor, upper: bool) -> Any:
    factor, info = torch.linalg.cholesky_ex(a, upper=upper)
    return UNLESS(factor, info != 0, "NotPositiveDefinite")


@decomposes(".cholesky_solve")
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool) -> Any:
    lower = factor.mT if upper else factor
    return _solve_triangular(lower.mT, _solve_triangular(lower, b, upper=False), upper=True)


@decomposes(".cholesky_inverse")
def cholesky_inverse(factor: Tensor, upper: bool) -> Any:
    x = cholesky_solve(_identity(factor, *factor.shape[-2:]), factor, upper)
    return UNLESS(x, factor.diagonal(0, -2, -1) == 0, "Singular")


@decomposes(".triangular_solve")
def triangular_solve(b: Tensor, a: Tensor, upper: bool, transposed: bool, is_unit: bool) -> Any:
    x = _solve_triangular(
        a.mT if transposed else a, b, upper=upper != transposed, unitriangular=is_unit
    )
    return x, a.expand(*x.shape[:-2], *a.shape[-2:]).clone()


@decomposes(".linalg_householder_product")
def householder_product(vectors: Tensor, coefficients: Tensor) -> Tensor:
    return torch.ormqr(vectors, coefficients, _identity(vectors, *vectors.shape[-2:]))


@decomposes(".linalg_qr")
def qr(a: Tensor, mode: str) -> Any:
    packed, coefficients = torch.geqrf(a)
    rows = a.shape[-2]
    side = rows if mode == "complete" else _least_side(a)
    q = (
        a.new_empty(0)
        if mode == "r"
        else torch.ormqr(packed, coefficients, _identity(a, rows, side))
    )
    return q, packed[..., :side, :].triu()


def _rotated(a: Tensor, with_rotation: bool) -> tuple[Tensor, Tensor, Tensor]:
    """For a tall a = s w v^T, where the columns of w are orthogonal and v is: s, w and perhaps
    v."""
    rows, columns = a.shape[-2:]
    scale = a.abs().amax((-2, -1), keepdim=True).clamp(min=1e-30)
    parts = [a / scale, _identity(a, columns, columns)][: 1 + with_rotation]
    both = ORTHOGONALIZED(torch.cat(parts, -2), rows)
    return scale, both[..., :rows, :], both[..., rows:, :]


def _is_wide(a: Tensor) -> bool:
    return bool(a.shape[-2] < a.shape[-1])


@decomposes(".linalg_svdvals")
def singular_values(a: Tensor, *_driver: Any) -> Tensor:
    if a.numel() == 0:
        return a.new_empty(*a.shape[:-2], _least_side(a))
    scale, orthogonal, _ = _rotated(a.mT if _is_wide(a) else a, False)
    return (orthogonal.square().sum(-2).sqrt() * scale[..., 0]).sort(descending=True).values


@decomposes("._linalg_svd")
def svd(a: Tensor, _: bool, has_vectors: bool, *rest: Any) -> Any:
    """The signs of the vectors are LAPACK's own choice, which no other method repeats. So a call
    whose vectors are used stays on the host."""
    vectors = None if has_vectors else a.new_empty(0)
    return vectors, singular_values(a), vectors


def _symmetric(a: Tensor, triangle: str = "L") -> Tensor:
    lower = a.tril() if triangle.upper() == "L" else a.triu().mT
    return lower + lower.tril(-1).mT


@decomposes(".linalg_eigvalsh")
def eigenvalues(a: Tensor, triangle: str) -> Tensor:
    """Shifted to be positive, they are the singular values."""
    if a.numel() == 0:
        return a.new_empty(a.shape[:-1])
    a = _symmetric(a, triangle)
    shift = a.abs().sum(-1).amax(-1, keepdim=True)
    return singular_values(a + shift[..., None] * _identity(a, *a.shape[-2:])).flip(-1) - shift


@decomposes("._linalg_eigh")
def eigh(a: Tensor, triangle: str, has_vectors: bool) -> Any:
    return eigenvalues(a, triangle), None if has_vectors else a.new_empty(0)


def _threshold(a: Tensor, values: Tensor, absolute: Any, relative: Any) -> Tensor:
    """Below which a singular value counts as 0."""
    absolute = values.new_zeros([]) + (0 if absolute is None else absolute)
    usual = torch.finfo(a.dtype).eps * torch.sym_max(a.shape[-2], a.shape[-1])
    relative = (absolute <= 0) * usual if relative is None else relative
    return torch.maximum(absolute, values.amax(-1) * relative)[..., None]


@decomposes(".linalg_matrix_rank.atol_rtol_tensor .linalg_matrix_rank.atol_rtol_float")
def rank(a: Tensor, absolute: Any, relative: Any, hermitian: bool) -> Tensor:
    if a.numel() == 0:
        return a.new_zeros(a.shape[:-2], dtype=torch.int64)
    values = singular_values(_symmetric(a) if hermitian else a)
    return (values > _threshold(a, values, absolute, relative)).sum(-1)


@decomposes(".linalg_pinv.atol_rtol_tensor .linalg_pinv.atol_rtol_float")
def pseudoinverse(a: Tensor, absolute: Any, relative: Any, hermitian: bool) -> Tensor:
    if a.numel() == 0:
        return a.mT.clone()
    if _is_wide(a):
        return pseudoinverse(a.mT, absolute, relative, hermitian).mT
    scale, orthogonal, rotation = _rotated(_symmetric(a) if hermitian else a, True)
    squares = orthogonal.square().sum(-2)
    values = squares.sqrt() * scale[..., 0]
    weights = torch.where(values > _threshold(a, values, absolute, relative), 1 / squares, 0)
    return rotation * weights[..., None, :] @ orthogonal.mT / scale


decomposes(".linalg_matrix_rank.default .linalg_matrix_rank.tol_tensor")(
    lambda a, tolerance, hermitian: rank(a, tolerance, 0, hermitian)
)
decomposes(".linalg_pinv.default .linalg_pinv.rcond_tensor .pinverse")(
    lambda a, relative, hermitian=False: pseudoinverse(a, 0, relative, hermitian)
)
