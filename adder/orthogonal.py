"""Levelling the singular values of weight updates, for Muon.

Each round replaces a matrix X by p(G) X, where G is X times its transpose. G is small, and the next G follows from it
alone. So the rounds run on the Gs of all layers together, and the wide X is multiplied only twice.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

# Jordan et al., 2024. Five rounds of this polynomial bring the singular values to between about 0.7 and 1.2.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 5
BLOCK_CHANNELS = 64  # the cost for each weight grows with this


def orthogonal(updates: Sequence[Tensor], sizes: Sequence[float]) -> Iterator[Tensor]:
    """Each update, with the singular values of each block of output channels levelled, and a root mean square of its
    size. A negative size reverses it."""
    blocks = [_blocks(update) for update in updates]
    alike = defaultdict(list)
    for index, block in enumerate(blocks):
        alike[min(block.shape[1:]), block.device].append(index)
    factors: dict[int, tuple[Tensor, Tensor]] = {}
    for indices in alike.values():
        grams = [_product(wide, wide.mT) for wide in (_widest(blocks[index]) for index in indices)]
        counts = [len(gram) for gram in grams]
        levellers, squares = _levellers(torch.cat(grams))
        parts = torch.split(levellers, counts), torch.split(squares, counts)
        factors.update(zip(indices, zip(*parts, strict=True), strict=True))
    for index, (update, block, size) in enumerate(zip(updates, blocks, sizes, strict=True)):
        leveller, square = factors[index]
        leveller = (leveller * (size * update.numel() ** 0.5 * square.sum().clamp(min=1e-24).rsqrt())).to(block.dtype)
        levelled = _product(leveller, block) if block.shape[1] <= block.shape[2] else _product(block, leveller)
        rows = levelled.flatten(0, 1)[: len(update)]
        yield rows.view(update.shape) if update.is_contiguous() else rows.view_as(update.movedim(1, -1)).movedim(-1, 1)


def _blocks(update: Tensor) -> Tensor:
    """The order of a row's values does not matter, so they stay as they lie in memory."""
    rows = (update if update.is_contiguous() else update.movedim(1, -1)).flatten(1)
    height = min(len(rows), BLOCK_CHANNELS)
    if len(rows) % height:
        rows = pad(rows, (0, 0, 0, -len(rows) % height))
    return rows.reshape(-1, height, rows.shape[1])


def _widest(blocks: Tensor) -> Tensor:
    return blocks if blocks.shape[1] <= blocks.shape[2] else blocks.mT


def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.bmm(left, right, out=left.new_empty(0))  # autocast leaves a call with `out` alone


def _levellers(grams: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices that level the blocks, and the squared norms that they give."""
    # The rounds multiply an error by 200,000, and a program may have asked for float32 products of 8 or 11 bits.
    cpu_precision = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
    whole_floats = grams.is_mps or (grams.is_cpu and cpu_precision in ("none", "ieee"))
    grams = grams if whole_floats else grams.double()
    squares = grams.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-24).view(-1, 1, 1)
    grams, levellers = grams / squares, None
    first, third, fifth = QUINTIC
    for _ in range(ROUNDS):
        factor = torch.baddbmm(grams, grams, grams, beta=third, alpha=fifth, out=grams.new_empty(0))
        factor.diagonal(dim1=1, dim2=2).add_(first)
        levellers = factor if levellers is None else _product(factor, levellers)
        grams = _product(_product(factor, grams), factor)
    assert levellers is not None
    return levellers * squares.rsqrt(), grams.diagonal(dim1=1, dim2=2).sum(1)
