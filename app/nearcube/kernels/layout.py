"""How the index lies in memory, as Python and the kernels both see it.

An *int8 vector* is a vector after centring and rotation, as `width` signed bytes followed by four
float32 correction factors. A *panel* holds them in groups of 16, interleaved four bytes at a time, so
that one instruction works on 16. A *block* holds 16 *slots*: their sign codes interleaved byte by
byte, then 16 float32 biases, then 16 tags. A tag is a position (24 bits) and a scale (8 bits).
"""

from nearcube.kernels.memory import BYTES, DOUBLES, FLOATS, INTS, LONGS, Struct

L2, COSINE, DOT = range(3)

# The correction factors: the bytes' unit, the squared length, a bound on the rounding error, the bytes' sum.
UNIT, SQUARE, ERROR, BYTE_SUM = range(4)
FACTORS_SIZE = 16
ROTATION_PASSES = 4
BLOCK_EXTRA = 128
MAX_SEGMENT = 2**23
# Beyond every score, yet nearer than the infinity that marks what is left out.
FAR = 2.0**127
# The work, in the unit of bytes read, of adding one posting and of comparing one pair of a sparse vector.
POSTING_WORK, PAIR_WORK = 12, 60

COLUMN = Struct(
    # The centre of dense vectors, or else where each sparse one's pairs begin.
    {"centre": DOUBLES},
    {"vector_starts": LONGS},
    {"blocks": BYTES, "cell_starts": INTS, "cell_sizes": INTS, "cell_scales": FLOATS},
    {"cube_axes": FLOATS, "cube_offsets": FLOATS, "table_starts": INTS},
    # Nested cubes rank cells by their centroids: in int8, as a panel, and as sign codes with their two factors.
    {
        "centroids": BYTES,
        "centroid_panel": BYTES,
        "centroid_codes": BYTES,
        "centroid_scales": FLOATS,
        "centroid_biases": FLOATS,
        "penalties": FLOATS,
        "radii": FLOATS,
        "mean_square": FLOATS,
    },
    # Plain cubes rank them by their places in the grid.
    {"cell_centres": FLOATS},
    # Sealed sparse vectors have lists by feature.
    {
        "features": LONGS,
        "posting_starts": LONGS,
        "posting_positions": INTS,
        "posting_values": FLOATS,
        "lengths": DOUBLES,
    },
    metric=int,
    # 0 where vectors are sparse.
    dim=int,
    width=int,
    vectors=FLOATS,
    rows=LONGS,
    int8_vectors=BYTES,
    signs=FLOATS,
    cells=int,
    code_axes=int,
    tables=int,
    cube_dims=int,
    # Sparse vectors are projected by the ±1 map of this seed.
    seed=int,
    feature_count=int,
)

# A column as one search sees it. Masks have a bit for each position.
VIEW = Struct(
    {"alive": BYTES},
    {"chosen": BYTES, "match_count": int},
    {"matches": INTS},
    # Without these, the search is a scan.
    {
        # How many of each cell's points may be returned.
        "weights": INTS,
        # Cells are probed until the risk is below this. See `stopping`.
        "stop_threshold": float,
        # A query counts as novel past this remoteness, in units of the spread.
        "familiar": float,
        "spread": float,
        # A sparse query goes to the lists if it is more remote than this, or takes more work.
        "most_remote": float,
        "most_work": float,
    },
    # A byte for each cell, which is set when the cell is probed.
    {"opened": BYTES},
    column=int,
    count=int,
    # How many standard errors an estimate may be off; infinite for a proven bound.
    margin=float,
)
VIEW_SIZE = VIEW.size
column_at, view_at = COLUMN.at, VIEW.at
