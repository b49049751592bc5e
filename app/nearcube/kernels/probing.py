"""Looks up the buckets likeliest to hold a query's neighbours, in waves, until few can be left."""

import math

import numpy as np

from nearcube.kernels.backends import store_chosen, sum_tables
from nearcube.kernels.compiler import Pointer, Record, inline, kernel
from nearcube.kernels.lanes import (
    LANES,
    count_bits,
    load,
    round_to_bytes,
    splat,
    store,
    to_floats,
    where,
)
from nearcube.kernels.layout import BLOCK_EXTRA, FAR, SQUARE, UNIT, column_at
from nearcube.kernels.memory import (
    BYTES,
    FLOATS,
    INTS,
    LINE,
    Struct,
    address,
    advance,
    as_bytes,
    as_floats,
    as_ints,
    prefetch,
)
from nearcube.kernels.ordering import next_wave, order_size, start_order
from nearcube.kernels.quantization import factors_of
from nearcube.kernels.ranking import is_allowed, is_masked, is_unbeatable, refine, whole_lines
from nearcube.kernels.selection import GONE, lowest_and_step, threshold
from nearcube.kernels.stopping import PROGRESS, judge, note_wave, novelty, trace_wave

_CANDIDATES = 4096
_CELL_MARGIN = 1.3

PROBE = Struct(
    tables=BYTES,
    # A sum of table entries times `unit`, plus `offset`, is -2 <query, signs>.
    unit=float,
    offset=float,
    # An estimate's allowance, for each unit of scale and of distance to the cell.
    allowance=float,
    estimates=FLOATS,
    tags=INTS,
    count=int,
    chosen=INTS,
)
_probe_at, _PROBE_SIZE = PROBE.at, PROBE.size
_progress_at, _PROGRESS_SIZE = PROGRESS.at, PROGRESS.size


@inline
def _own_size(column: Record) -> int:
    return whole_lines(_PROBE_SIZE + _PROGRESS_SIZE + LINE + 4 * column.code_axes + 12 * (_CANDIDATES + 3 * LANES))


@inline
def probe_size(column: Record) -> int:
    return _own_size(column) + order_size(column)


@kernel
def _start_probe(memory: int, column: Record) -> Record:
    probe = _probe_at(memory)
    probe.tables = as_bytes(memory + whole_lines(_PROBE_SIZE + _PROGRESS_SIZE))
    probe.estimates = as_floats(advance(probe.tables, 4 * column.code_axes))
    probe.tags = as_ints(advance(probe.estimates, _CANDIDATES + 3 * LANES))
    probe.chosen = advance(probe.tags, _CANDIDATES + 3 * LANES)
    probe.count = 0
    return probe


@kernel
def _fill_tables(probe: Record, int8_vector: Pointer, width: int, axes: int, values: Pointer) -> None:
    """For each four axes, the query's product with all 16 sign patterns, as 0 to 126."""
    peak = 1
    for axis in range(0, axes, 4):
        size = (
            abs(int8_vector[axis])
            + abs(int8_vector[axis + 1])
            + abs(int8_vector[axis + 2])
            + abs(int8_vector[axis + 3])
        )
        peak = max(peak, size)
    for axis in range(0, axes, LANES):
        store(values, axis, to_floats(load(int8_vector, axis)) * (63 / peak))
    minus = splat(np.float32(-1))
    a, b, c, d = where(0xAAAA, 1, minus), where(0xCCCC, 1, minus), where(0xF0F0, 1, minus), where(0xFF00, 1, minus)
    tables = probe.tables
    for group in range(axes // 4):
        four = advance(values, 4 * group)
        entries = a * four[0] + 63 + b * four[1] + c * four[2] + d * four[3]
        # A code byte's low nibble looks in one line of tables, and its high nibble in the next.
        store(tables, (group >> 3) * 2 * LINE + (group & 1) * LINE + (group >> 1 & 3) * LANES, round_to_bytes(entries))
    probe.unit = -2 * peak / 63 * factors_of(int8_vector, width)[UNIT]
    probe.offset = -63 * (axes // 4) * probe.unit


@kernel
def _drain(ranking: Record, view: Record, probe: Record) -> None:
    """Refine the gathered candidates, likeliest first, since each batch tightens the bound for the rest."""
    estimates, tags, chosen, count = probe.estimates, probe.tags, probe.chosen, probe.count
    if is_masked(view):
        count = 0
        for i in range(probe.count):
            estimates[count], tags[count] = estimates[i], tags[i]
            count += is_allowed(view, tags[i] >> 8)
    wanted = ranking.k + 6
    while count:
        store(estimates, count, splat(GONE))
        limit = ranking.bound
        if count > wanted + wanted // 2:
            low, step = lowest_and_step(estimates, count)
            limit = min(limit, threshold(estimates, count, wanted, low, step * 0.6))
        taken = 0
        for start in range(0, count, LANES):
            mask = load(estimates, start) <= limit
            store_chosen(chosen, taken, load(tags, start), mask)
            taken += count_bits(mask)
        for i in range(taken):
            chosen[i] >>= 8
        refine(ranking, chosen, taken)
        kept, bound = 0, ranking.bound
        for start in range(0, count, LANES):
            values, labels = load(estimates, start), load(tags, start)
            mask = (values <= bound) & ~(values <= limit)
            store_chosen(estimates, kept, values, mask)
            store_chosen(tags, kept, labels, mask)
            kept += count_bits(mask)
        count, wanted = kept, wanted * 2
    probe.count = 0


@inline
def _first_block(column: Record, cell: int) -> Pointer:
    return advance(column.blocks, (column.cell_starts[cell] >> 4) * (2 * column.code_axes + BLOCK_EXTRA))


@kernel
def _scan_wave(ranking: Record, view: Record, probe: Record, order: Record) -> None:
    """Gather the points of a wave's cells whose sign codes put them within reach of the bound."""
    column = column_at(view.column)
    size, tables, estimates, tags = 2 * column.code_axes, probe.tables, probe.estimates, probe.tags
    own_square = factors_of(ranking.int8_vector, column.width)[SQUARE]
    cells, count, bound = order.wave_size, 0, np.float32(ranking.bound)
    for i in range(cells):
        cell = order.wave_cells[i]
        base = own_square * ranking.squares
        if not column.tables:
            base = order.wave_scores[i] - column.penalties[cell]
        # The tables' own rounding counts too, where the query is far nearer the cell than the centre.
        reach = math.sqrt(max(base, 0.0) + 0.002 * own_square) if ranking.squares else 1.0
        scale = column.cell_scales[cell]
        unit, offset = np.float32(probe.unit * scale), np.float32((probe.offset - probe.allowance * reach) * scale)
        block, coming = _first_block(column, cell), _first_block(column, order.wave_cells[min(i + 1, cells - 1)])
        first = column.cell_starts[cell] & 15
        left, inside = first + column.cell_sizes[cell], 0xFFFF << first
        ranking.work += left * (size + BLOCK_EXTRA) // LANES
        while left > 0:
            for line in range(0, size + BLOCK_EXTRA, LINE):
                prefetch(advance(coming, line))
            coming = advance(coming, size + BLOCK_EXTRA)
            labels = load(as_ints(advance(block, size)), LANES)
            crosses = (to_floats(sum_tables(block, tables, size)) * unit + offset) * to_floats(labels & 255)
            values = crosses + load(as_floats(advance(block, size)), 0) + base
            mask = (values <= bound) & inside & (1 << min(left, LANES)) - 1
            store_chosen(estimates, count, values, mask)
            store_chosen(tags, count, labels, mask)
            count += count_bits(mask)
            if count > _CANDIDATES:
                probe.count = count
                _drain(ranking, view, probe)
                count, bound = 0, np.float32(ranking.bound)
            block, left, inside = advance(block, size + BLOCK_EXTRA), left - LANES, 0xFFFF
    probe.count = count


@kernel
def probe_cells(ranking: Record, view: Record, memory: int, most_work: float) -> bool:
    """Search one column's buckets, in `probe_size` bytes at `memory`. Gives up, with False, past `most_work`."""
    column = column_at(view.column)
    probe, width, axes = _start_probe(memory, column), column.width, column.code_axes
    _fill_tables(probe, ranking.int8_vector, width, axes, ranking.values)
    # The standard error of the sign-code estimator, whose signs keep 2/pi of their axes' share of a residual.
    probe.allowance = 2 * view.margin * math.sqrt(axes / width * (1 - 2 / math.pi * axes / width))
    reach = math.sqrt(factors_of(ranking.int8_vector, width)[SQUARE])
    # A cell that is misjudged only comes a wave late, so cells need less of a margin than points.
    low_offset = probe.offset - probe.allowance * reach * min(_CELL_MARGIN / view.margin, 1.0)
    order = start_order(memory + _own_size(column), ranking, view, probe.tables, probe.unit, low_offset)

    progress = _progress_at(memory + _PROBE_SIZE)
    nearest = limit = progress.allowed = progress.cost = progress.points = progress.contrast = 0.0
    fair_cost = view.count / column.cells * 2
    while limit < FAR and not is_unbeatable(ranking):
        if ranking.work > most_work:
            return False
        previous, opened = limit, order.opened
        low, limit = next_wave(order, ranking, max(2, opened // 2))
        # Cells that a filter has all but emptied say little by their centroids, so judging starts after them.
        nearest = (previous if opened else low) if progress.cost < fair_cost else nearest
        for line in range(0, 2 * (2 * axes + BLOCK_EXTRA) if order.wave_size else 0, LINE):
            prefetch(advance(_first_block(column, order.wave_cells[0]), line))
        for i in range(order.wave_size if address(view.opened) else 0):
            view.opened[order.wave_cells[i]] = 1
        note_wave(progress, ranking, view, order)
        _scan_wave(ranking, view, probe, order)
        _drain(ranking, view, probe)
        if limit >= FAR or progress.cost < fair_cost or ranking.bound >= FAR:
            continue
        risk, remoteness = judge(progress, ranking, limit - nearest)
        if address(ranking.trace):
            if trace_wave(ranking, risk, remoteness):
                break
        elif risk + novelty(remoteness, view.familiar, view.spread) < view.stop_threshold:
            return bool(remoteness <= view.most_remote)
    return True
