"""Reading an image at places that a grid gives. A grid runs from -1 to 1, and names the width first."""

from __future__ import annotations

import itertools

from refrt.core import Size, Tensor, composite
from refrt.core.operators import cast
from refrt.ir import INT64
from refrt.tensor.arithmetic import where
from refrt.tensor.creation import meshgrid
from refrt.tensor.joining import stack
from refrt.tensor.sizes import (
    Sizes,
    as_sizes,
    filled,
    larger,
    one_of,
    positions,
    require_rank,
    require_shape,
    reshaped,
)


@composite
def affine_grid(theta: Tensor, out_shape: Sizes, align_corners: bool = True) -> Tensor:
    sizes = as_sizes(out_shape)[2:]
    require_shape(theta.shape[1:], [len(sizes), len(sizes) + 1], "each matrix of theta")
    lines = [
        (cast(positions(size), theta.dtype) * 2 + 1 - size) / (larger(size - 1, 1) if align_corners else size)
        for size in sizes
    ]
    points = stack([*meshgrid(lines)[::-1], filled(sizes, 1, theta.dtype)], -1)
    return reshaped(points.flatten(0, -2) @ theta.mT, [theta.shape[0], *sizes, len(sizes)])


def _in_pixels(place: Tensor, size: Size, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "reflection":
        place = 1 - abs((place + 1) % 4 - 2)
    pixel = (place + 1) * (size - 1) / 2 if align_corners else ((place + 1) * size - 1) / 2
    return pixel if padding_mode == "zeros" else pixel.clip(0, size - 1)


def _neighbours(pixel: Tensor, size: Size, mode: str) -> list[tuple[Tensor, Tensor]]:
    """The pixels that a place reads along one axis, with their weights. One outside has no weight."""
    left = pixel.floor()
    if mode == "nearest":
        shares = [(pixel.sign() * (abs(pixel) + 0.5).floor(), left * 0 + 1)]
    else:
        shares = [(left, 1 - (pixel - left)), (left + 1, pixel - left)]
    inside = [(at >= 0) & (at < size) for at, _ in shares]
    return [(cast(where(ok, at, 0), INT64), where(ok, share, 0)) for ok, (at, share) in zip(inside, shares)]


@composite
def grid_sample(
    x: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Tensor:
    one_of(mode, ("bilinear", "nearest"), "mode")
    one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode")
    require_rank(x, (4, 5), "the input of grid_sample")
    require_rank(grid, x.ndim, "the grid")
    batch, channels, *sizes = x.shape
    require_shape(grid.shape, [batch, *grid.shape[1:-1], len(sizes)], "the grid")
    places = grid.flatten(1, -2)[:, None]
    each_axis = [
        _neighbours(_in_pixels(places[..., -1 - axis], size, padding_mode, align_corners), size, mode)
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for (index, weight), *others in itertools.product(*each_axis):
        for size, (at, share) in zip(sizes[1:], others):
            index, weight = index * size + at, weight * share
        terms.append(x.flatten(2).take_along_axis(index, 2) * weight)
    return reshaped(sum(terms[1:], terms[0]), [batch, channels, *grid.shape[1:-1]])
