"""Factorizations and solves of small matrices."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import linalg
from torch.export import Dim

import vkdelegate as vkd
from tests.harness import EACH_TARGET_ONCE, USUAL, assert_close, check, export, load, r

ONE = [(USUAL, "portable")]


def tame(*shape):
    """Well conditioned, with a pivot to search for."""
    return linalg.qr(r(*shape)).Q * (1 + torch.rand(shape[-1]))


def solves(a, b):
    positive = a @ a.mT
    factor = linalg.cholesky(positive)
    plain = linalg.inv(a), linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.slogdet(a)
    return plain, linalg.cholesky(positive, upper=True), torch.cholesky_solve(b, factor)


@pytest.fixture(scope="module")
def solver():
    batch, side = Dim("batch", min=1, max=70), Dim("side", min=2, max=40)
    shapes = ({0: batch, 1: side, 2: side}, {0: batch, 1: side})
    program = export(solves, (tame(3, 5, 5), r(3, 5, 2)), shapes, require_full=True)
    with load(program, self_check=True) as module:
        yield module


@settings(max_examples=15)
@given(batch=st.integers(1, 70), side=st.integers(2, 40))
def test_solves_of_any_batch_and_side(solver, batch, side):
    a, b = tame(batch, side, side), r(batch, side, 2)
    assert_close(solver(a, b), solves(a, b))


def test_factorizations_are_lapacks_on_each_target():
    def forward(a, wide):
        qr = linalg.qr(wide), linalg.qr(wide.mT, "complete"), linalg.qr(wide * 1e30).R
        return linalg.lu(wide), linalg.lu_factor(wide.mT), qr, a.det(), a.matrix_power(-2)

    check(forward, (tame(2, 6, 6), r(3, 4, 7)), on=EACH_TARGET_ONCE)


@pytest.mark.parametrize("upper", [False, True])
def test_a_triangular_solve_reads_only_its_triangle(upper):
    def forward(a, b):
        solve = linalg.solve_triangular
        return solve(a, b, upper=upper), solve(a, b.mT, upper=upper, left=False, unitriangular=True)

    unread = torch.full([5, 5], torch.nan)
    a = r(5, 5) + 4 * torch.eye(5) + (unread.tril(-1) if upper else unread.triu(1))
    check(forward, (a, r(2, 5, 3)), on=ONE)


def test_singular_values_and_what_follows_from_them():
    def forward(a, low):
        values = linalg.svdvals(a), linalg.svdvals(a.mT * 1e-25), linalg.eigvalsh(a[:, :33])
        ranks = linalg.matrix_rank(low, rtol=1e-4), linalg.pinv(low, rtol=1e-4)
        return values, ranks, linalg.pinv(a), linalg.matrix_norm(a, 2), linalg.svdvals(low * 0 + 1)

    check(forward, (r(2, 60, 33), r(3, 4, 2) @ r(3, 2, 6)), on=ONE)


def test_singular_vectors_stay_on_the_host_with_advice():
    program = check(lambda a: linalg.svd(a * 2).U, (r(3, 3),), host=["aten.linalg_svd.default"])
    assert "only singular values" in program.summary()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.inv, "singular"),
        (lambda a: linalg.solve(a, a[0]), "singular"),
        (linalg.cholesky, "not positive-definite"),
    ],
)
def test_a_matrix_that_eager_refuses_fails_the_call(function, message):
    module = load(export(function, (torch.eye(3),), require_full=True))
    with pytest.raises(vkd.InputError, match=f"a matrix is {message}"):
        module(torch.ones(3, 3))
    assert_close(module(torch.eye(3) * 4), function(torch.eye(3) * 4))


def test_the_forms_that_do_not_raise_say_where_it_failed():
    def forward(a):
        return linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, a.det()

    check(forward, (torch.stack([torch.eye(3), torch.ones(3, 3), torch.zeros(3, 3)]),), on=ONE)
