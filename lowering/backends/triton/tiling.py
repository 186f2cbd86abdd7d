"""The ways to divide a region's matrix among programs and threads."""

from typing import NamedTuple

from opcompiler.lowering.backends.triton.graph import WIDEST_TILE, Form
from opcompiler.lowering.backends.triton.kernel import power_of_two
from opcompiler.lowering.backends.triton.regions import Region

_TILE = 2048  # Elements, unless one row that stays in registers has more.
_PREFETCHED = 48 * 1024  # Bytes of shared memory, which any card has.
_MOST_WARPS = 32


class Tiling(NamedTuple):
    """A program takes `height` rows. If `block` is less than their width, it walks along them."""

    height: int
    block: int
    warps: int
    prefetched: int = _PREFETCHED  # The most bytes that a loop loads ahead.


def tilings(region: Region) -> list[Tiling]:
    """The likeliest, then those that need less shared memory or fewer registers, then others."""
    width, rows = region.width, region.size // region.width

    def tiling(tile: int, block: int) -> Tiling:
        height = min(max(tile // block, 1), power_of_two(rows))
        for_a_thread = 8 if height * block <= _TILE else 16
        return Tiling(height, block, max(height * block // (32 * for_a_thread), 1))

    def with_warps(tiling: Tiling, warps: int) -> Tiling:
        most = min(max(tiling.height * tiling.block // 32, 1), _MOST_WARPS)
        return tiling._replace(warps=min(max(warps, 1), most))

    block = _TILE if width > WIDEST_TILE else power_of_two(width)
    first = tiling(_TILE, block)
    found = [first, first._replace(prefetched=0)]
    found.append(with_warps(found[-1], 2 * first.warps))
    # A column's sum is kept in registers for a whole row, so such a region cannot walk.
    if width > _TILE and all(node.form is not Form.DOWN for node in region.nodes):
        found += [tiling(size, size) for size in (_TILE, 2 * _TILE, _TILE // 2) if size < width]
    else:
        found += [tiling(_TILE // 4, block), tiling(2 * _TILE, block)]
    found += [with_warps(first, first.warps // 2), with_warps(found[1], 4 * first.warps)]
    return list(dict.fromkeys(found))
