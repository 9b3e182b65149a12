"""Functions on batches of sequences that differ in length."""

from __future__ import annotations

from typing import Any

from refrt.core import Size, Tensor, composite
from refrt.core.control import require
from refrt.core.dtypes import as_dtype
from refrt.nn.functional.activation import log_softmax
from refrt.nn.functional.layouts import padded
from refrt.nn.functional.reduction import reduced
from refrt.tensor.arithmetic import where
from refrt.tensor.joining import stack
from refrt.tensor.loops import counted_loop
from refrt.tensor.sizes import (
    as_count,
    as_index,
    filled,
    fitted,
    never_negative,
    positions,
    require_rank,
    require_shape,
)

_IMPOSSIBLE = -1e30
"""The logarithm of 0. Minus infinity would make the gradients NaN."""


def sequence_mask(x: Tensor, maxlen: Size | None = None, dtype: Any = "int64") -> Tensor:
    length = as_count(x.max() if maxlen is None else maxlen, "maxlen")
    return (positions(length) < x.unsqueeze(-1)).astype(as_dtype(dtype))


@composite
def ctc_loss(
    log_probs: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, blank: int = 0,
    reduction: str = "mean", norm_by_times: bool = False, zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    """As in Paddle, `log_probs` are logits, [time, batch, class], and a label that cannot fit costs 0."""
    require_rank(log_probs, 3, "log_probs")
    require_rank(labels, 2, "labels")
    (steps, batch, classes), longest = log_probs.shape, labels.shape[1]
    for lengths, most, what in (
        (input_lengths, steps, "input_lengths"),
        (label_lengths, longest, "label_lengths"),
    ):
        require_shape(lengths.shape, [batch], what)
        require(((lengths >= 0) & (lengths <= most)).all(), ValueError(f"{what} reach outside their tensor"))
    # A path walks along the label with a blank before, between and after its letters.
    letters = where(positions(longest) < label_lengths[:, None], never_negative(labels, classes), blank)
    states = padded(padded(letters[..., None], 2, 1, 0, blank).flatten(1), 1, 0, 1, blank)
    may_skip = states != padded(states, 1, 2, 0, blank)[:, :-2]
    scores = log_softmax(log_probs).take_along_axis(states[None], 2)

    def advance(step: Size, paths: Tensor) -> tuple[Tensor]:
        earlier = padded(paths, 1, 2, 0, _IMPOSSIBLE)
        ways = stack([paths, earlier[:, 1:-1], where(may_skip, earlier[:, :-2], _IMPOSSIBLE)])
        return (where(step < input_lengths[:, None], ways.logsumexp(0) + scores[step], paths),)

    place, last = positions(states.shape[1]), 2 * label_lengths[:, None]
    (paths,) = counted_loop(
        steps, advance, where(place == 0, 0, filled(states.shape, _IMPOSSIBLE, scores.dtype))
    )
    losses = -where((place == last) | (place == last - 1), paths, _IMPOSSIBLE).logsumexp(1)
    losses = where(losses > -_IMPOSSIBLE / 2, 0, losses)
    if norm_by_times:  # Only the gradient is divided.
        losses = losses.detach() + (losses - losses.detach()) / input_lengths
    return reduced(losses / label_lengths if reduction == "mean" else losses, reduction)


@composite
def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """Follow each beam of a search back from its end. Both are [time, batch, beam]."""
    require_rank(ids, 3, "ids")
    require_shape(parents.shape, ids.shape, "parents")
    steps = ids.shape[0]

    def go_back(done: Size, beams: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        step = steps - 1 - done
        found = where(positions(steps, 0, 3) == step, ids[step].take_along_axis(beams, 1), found)
        return as_index(parents[step]).take_along_axis(beams, 1), found

    return counted_loop(steps, go_back, fitted(positions(ids.shape[2]), ids.shape[1:]), ids.clone())[1]
