"""How the index lies in memory, as Python and the kernels both see it.

A *copy* is a vector after centring and rotation, as `width` signed bytes followed by four float32
facts. A *panel* holds copies in groups of 16, interleaved four bytes at a time, so that one
instruction works on 16 of them. A *block* holds 16 *slots*: their sign codes interleaved byte by
byte, then 16 float32 biases, then 16 tags. A tag is a position (24 bits) and a scale (8 bits).
"""

from nearcube.kernels.memory import BYTES, DOUBLES, FLOATS, INTS, LONGS, Struct

L2, COSINE, DOT = range(3)

# A copy's facts: its bytes' unit, its squared length, a bound on its distance from the vector, its bytes' sum.
UNIT, SQUARE, ERROR, BYTE_SUM = range(4)
FACTS_SIZE = 16
ROTATION_PASSES = 4
BLOCK_EXTRA = 128
MAX_SEGMENT = 2**23
# Beyond every score, yet nearer than the infinity that marks what is left out.
FAR = 2.0**127
# The work, in the unit of bytes read, of adding one posting and of comparing one pair of a sparse vector.
POSTING_WORK, PAIR_WORK = 12, 60

SEGMENT = Struct(
    metric=int,
    # 0 where vectors are sparse: they are then pairs, which begin at `vector_starts`.
    dim=int,
    width=int,
    vectors=FLOATS,
    vector_starts=LONGS,
    rows=LONGS,
    copies=BYTES,
    centre=DOUBLES,
    signs=FLOATS,
    cells=int,
    code_axes=int,
    blocks=BYTES,
    cell_starts=INTS,
    cell_sizes=INTS,
    cell_scales=FLOATS,
    # Nested cubes rank cells by their means: as copies, as a panel, and as sign codes with their two factors.
    means=BYTES,
    mean_panel=BYTES,
    mean_codes=BYTES,
    mean_scales=FLOATS,
    mean_biases=FLOATS,
    penalties=FLOATS,
    typical_radius=float,
    # Plain cubes rank them by their places in the grid.
    tables=int,
    cube_dims=int,
    cube_axes=FLOATS,
    cube_offsets=FLOATS,
    table_starts=INTS,
    cell_centres=FLOATS,
    # Sparse vectors are copied through the ±1 map of this seed, and once sealed have lists by feature.
    seed=int,
    feature_count=int,
    features=LONGS,
    posting_starts=LONGS,
    posting_positions=INTS,
    posting_values=FLOATS,
    lengths=DOUBLES,
)

# A segment as one search sees it. Masks have a bit for each position, and may be absent.
VIEW = Struct(
    segment=int,
    count=int,
    alive=BYTES,
    chosen=BYTES,
    matches=INTS,
    match_count=int,
    # How many of each cell's points may be returned.
    weights=INTS,
    # Cells are probed until one promises less than this; 0 scans the copies instead.
    patience=float,
    # How many standard errors an estimate may be off; infinite for a proven bound.
    margin=float,
    # If present, a byte for each cell, which is set when the cell is probed.
    opened=BYTES,
)
VIEW_SIZE = VIEW.size
segment_at, view_at = SEGMENT.at, VIEW.at
