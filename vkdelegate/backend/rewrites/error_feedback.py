"""Rounds a layer's weights to 4 bits so that its outputs on known inputs change least.

The columns are rounded in turn, and those that are left make up for each error, as in GPTQ. The
aim is the outputs of the exact model, so a layer also makes up for the layers before it.
"""

import torch

from vkdelegate.backend.rewrites.quantize import Quantized, group_of

# Of the inputs' mean square, what is added to each one's. It keeps a weight near its own value
# where the text says little of it.
_DAMPING = 0.01
# Of a group's range, what is tried as the range of its codes.
_CLIPS = (1.0, 0.93, 0.86)
_REFITS, _SWEEPS = 3, 2
# Tokens whose inputs are more than so many times the usual size count as if they had that size.
_LOUDEST = 2.0
_ROWS = 2048


class Inputs:
    """What a layer gets in the exact model and in the quantized one, as [tokens, depth]."""

    def __init__(self, exact: torch.Tensor, rough: torch.Tensor) -> None:
        depth, norms = exact.shape[1], torch.linalg.vector_norm(exact, dim=1, keepdim=True)
        usual = norms.median().clamp(min=1e-30)
        shares = 1 / norms.clamp(min=usual * _LOUDEST)
        hessian, drift = torch.zeros(depth, depth), torch.zeros(depth, depth)
        for x, y, share in zip(
            *(each.split(_ROWS) for each in (exact, rough, shares)), strict=True
        ):
            seen = y * share
            hessian.addmm_(seen.T, seen)
            drift.addmm_(seen.T, (x - y).mul_(share))
        power = hessian.diagonal().clone()
        hessian.diagonal().add_(_DAMPING * power.mean() + 1e-20)
        self.group = group = group_of(depth) or depth
        # The groups with the largest inputs go first, while the most columns can make up for them.
        by_group = power.view(-1, group)
        self.groups = by_group.amax(1).argsort(descending=True, stable=True)
        within = by_group[self.groups].argsort(dim=1, descending=True, stable=True)
        self.order = order = (self.groups[:, None] * group + within).flatten()
        self.hessian = hessian[order][:, order]
        # hessian = upper @ upper.T, so an error reaches only the columns after its own.
        lower, failed = torch.linalg.cholesky_ex(self.hessian.flip(0, 1))
        self.is_usable = not failed and bool(lower.isfinite().all() and drift.isfinite().all())
        self.upper, self._drift = lower.flip(0, 1), drift[order][:, order]

    def aim(self, weights: torch.Tensor) -> torch.Tensor:
        """The weights that best give the exact outputs from the rough inputs, as [depth, rows]."""
        own = weights.T[self.order]
        half = torch.linalg.solve_triangular(self.upper, self._drift @ own, upper=True)
        return own + torch.linalg.solve_triangular(self.upper.T, half, upper=False)


def quantize_for(weights: torch.Tensor, inputs: Inputs) -> Quantized | None:
    """`weights` are float32 [rows, depth]. None if they or the inputs are not finite."""
    size = weights.abs().amax(1, keepdim=True).clamp(min=1e-30)
    if not inputs.is_usable or not size.max() < 1e37:
        return None
    # A power of two, so that bfloat16 factors stay what they are when it is taken back.
    size = size.log2().ceil().exp2()
    aim = inputs.aim(weights / size)
    codes, factors = _in_turn(aim, inputs)
    for _ in range(_SWEEPS):
        _improve(aim, codes, factors, inputs)
    codes = codes[inputs.order.argsort()].T.to(torch.int8)
    factors = factors[inputs.groups.argsort()].permute(2, 0, 1) * size[:, None]
    return Quantized.of(codes[:, None], factors.bfloat16().float(), 4)


def _code(values: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
    return (values - offset).div_(scale).round_().clamp_(-8, 7)


def _stored(scale: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
    return torch.stack([scale.clamp(min=1e-6), offset]).bfloat16().float()


def _fitted(values: torch.Tensor, costs: torch.Tensor) -> torch.Tensor:
    """The scale and the offset, as [2, rows], for a group's [length, rows] with a cost for an error
    in each."""
    costs, low, high = costs / costs.sum(), values.amin(0), values.amax(0)
    mean = costs @ values
    centred = values - mean
    scale = ((high - low) * torch.tensor(_CLIPS)[:, None, None] / 15).clamp(min=1e-6)
    offset = (low + high + scale) / 2
    for _ in range(_REFITS):
        codes = _code(values, scale, offset)
        middle = costs[None] @ codes
        codes -= middle
        spread = (costs[None] @ codes.square()).clamp(min=1e-3)
        scale = (costs[None] @ (codes * centred) / spread).clamp(min=1e-6)
        offset = mean - scale * middle
    scale, offset = tried = _stored(scale, offset)
    errors = costs @ (_code(values, scale, offset) * scale + offset - values).square()
    return tried[:, errors.argmin(0), 0, torch.arange(values.shape[1])]


def _in_turn(aim: torch.Tensor, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes as [depth, rows], and the factors as [groups, 2, rows]."""
    steps = inputs.upper.diagonal()
    feedback = (inputs.upper / steps).T.contiguous()
    codes, errors, factors = torch.empty_like(aim), torch.empty_like(aim), []
    for first in range(0, len(aim), inputs.group):
        own = slice(first, first + inputs.group)
        pending = aim[own] + feedback[own, :first] @ errors[:first]
        # What the group would best be, given the errors before it.
        free = aim[own] + torch.linalg.solve_triangular(
            feedback[own, own], pending - aim[own], upper=False
        )
        factors.append(_fitted(free, steps[own].square()))
        scale, offset = factors[-1]
        for n, column in enumerate(range(first, own.stop)):
            wanted = pending[n].addmv(errors[first:column].T, feedback[column, first:column])
            codes[column] = code = _code(wanted, scale, offset)
            errors[column] = aim[column] - offset.addcmul(code, scale)
    return codes, torch.stack(factors)


def _improve(aim: torch.Tensor, codes: torch.Tensor, factors: torch.Tensor, inputs: Inputs) -> None:
    """Gives each group's factors, and then each of its codes, the best value beside all others."""
    hessian, shape = inputs.hessian, (len(factors), inputs.group, -1)
    errors = aim - (codes.view(shape) * factors[:, :1] + factors[:, 1:]).view_as(aim)
    for number, first in enumerate(range(0, len(aim), inputs.group)):
        own = slice(first, first + inputs.group)
        block, code, slopes = hessian[own, own], codes[own], hessian[own] @ errors
        pulled = block @ code
        a, b, c = (code * pulled).sum(0), pulled.sum(0), block.sum()
        along, across = (code * slopes).sum(0), slopes.sum(0)
        determinant = a * c - b * b
        moves = torch.stack([c * along - b * across, a * across - b * along]) / determinant
        moved = factors[number] + moves.where(determinant > 1e-4 * a * c, 0)
        scale, offset = factors[number] = _stored(*moved.where(moved[0] > 1e-6, factors[number]))
        values = code * scale + offset
        slopes += block @ (aim[own] - values - errors[own])
        for n, cost in enumerate(block.diagonal().tolist()):
            code[n] = _code(values[n].add(slopes[n], alpha=1 / cost), scale, offset)
            slopes.addr_(block[n], values[n] - offset.addcmul(code[n], scale))
        errors[own] = aim[own] - (code * scale + offset)
