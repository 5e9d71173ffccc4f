"""Picks the next token on the device. `runtime/text/rules.h` and `decoder.h` define the inputs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_CLASSES, _RULE_FIELDS, _NUMBERS = 256, 5, 6
# A token whose score is this far below the best is never drawn.
_DEPTH = 32.0
# Each round of a search leaves one of so many parts, and the last is as fine as float32.
_PARTS, _ROUNDS = 16, 6


def example_inputs(count: int) -> tuple[Tensor, ...]:
    """For so many logits."""
    classes, table = torch.zeros(count, dtype=torch.uint8), torch.ones(_CLASSES, _RULE_FIELDS)
    return torch.zeros(1, count), classes, table, torch.ones(_NUMBERS)


class Choose(torch.nn.Module):
    """Gives the likeliest token, or -1 if there is none. `first_timestamp` is for Whisper."""

    def __init__(self, removes_invalid: bool, first_timestamp: int | None = None) -> None:
        super().__init__()
        self.removes_invalid, self.first_timestamp = removes_invalid, first_timestamp

    def _scores(self, logits: Tensor, classes: Tensor, table: Tensor) -> Tensor:
        uses_logit, bias, below, above, growth = (each[classes.int()] for each in table.unbind(1))
        scores = logits[0].nan_to_num() if self.removes_invalid else logits[0]
        scores = torch.where(uses_logit != 0, scores, 0) + bias
        scores = scores * torch.where(scores < 0, below, above)
        grows = (growth != 0) & scores.isfinite()
        return torch.where(grows, scores + scores.abs() * growth, scores)

    def forward(self, logits: Tensor, classes: Tensor, table: Tensor, numbers: Tensor) -> Tensor:
        scores = self._scores(logits, classes, table)
        if (first := self.first_timestamp) is not None:
            is_time = (numbers[5] != 0) & (scores[first:].logsumexp(0) > scores[:first].amax())
            scores = scores.masked_fill(is_time & (torch.arange(len(scores)) < first), -math.inf)
        best, token = scores.max(0)
        return torch.where(best > -math.inf, token, -1)


def _threshold(scores: Tensor, weights: Tensor, wanted: Tensor, least: Tensor) -> Tensor:
    """The greatest score, from `least` on, at and above which the weights add up to `wanted`.
    A search takes a few passes over the vocabulary, where a sort would take a hundred."""
    low = torch.tensor(-_DEPTH)
    for done in range(1, _ROUNDS + 1):
        marks = low + torch.arange(1, _PARTS + 1) * (_DEPTH / _PARTS**done)
        totals = torch.where(scores >= marks[:, None], weights, 0).sum(1)
        low = torch.where(totals >= wanted, marks, low).amax()
    return low.maximum(least)


def _drawn(weights: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
    """The element whose share of the total has that position, and the position within it. Rounding
    never makes it one of no weight."""
    before = weights.cumsum(0) - weights
    fits = (weights > 0) & (before <= position)
    chosen = torch.where(fits, torch.arange(len(weights), dtype=torch.int32), -1).amax()
    return chosen, position - torch.where(fits, before, 0).amax()


class Sample(Choose):
    """Draws as `transformers` does: by temperature, top-k, top-p and min-p, in that order."""

    def forward(self, logits: Tensor, classes: Tensor, table: Tensor, numbers: Tensor) -> Tensor:
        temperature, top_k, top_p, min_p, uniform, _ = numbers.unbind()
        scores = self._scores(logits, classes, table).clamp(max=torch.finfo().max)
        scores = (scores - scores.amax()) / temperature
        least = _threshold(scores, torch.ones(()), top_k, torch.tensor(-_DEPTH))
        odds = torch.where(scores >= least, scores.exp(), 0)
        wanted = torch.where(top_p < 1, top_p * odds.sum(), math.inf)
        least = _threshold(scores, odds, wanted, least)
        odds = torch.where((scores >= least) & (odds >= min_p), odds, 0)
        # First a row, and then a token in it, so that no running sum is long.
        side = math.isqrt(len(odds) - 1) + 1
        rows = functional.pad(odds, (0, side * side - len(odds))).view(side, side)
        totals = rows.sum(1)
        row, position = _drawn(totals, uniform * totals.sum())
        column, _ = _drawn(rows[row.clamp(min=0)[None]][0], position)
        return torch.where(row >= 0, row * side + column, -1).long()
