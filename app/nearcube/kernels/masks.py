"""Maps row numbers to positions, and positions to bit masks and counts by cell."""

from nearcube.kernels.compiler import IntRows, Ints, Longs, Octets, entry
from nearcube.kernels.memory import pointer


@entry
def locate_rows(rows: Longs, wanted: Longs, positions: Ints) -> None:
    """Write the position of each wanted row among the increasing `rows`, or -1."""
    low = 0
    for i in range(len(wanted)):
        row = wanted[i]
        if i and row < wanted[i - 1]:
            low = 0
        # Rows are distinct integers, so a row is at most as many places on as it is larger.
        high = min(len(rows) - 1, low + max(row, rows[low]) - rows[low])
        while low < high and rows[high] != row:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
        low = high
        pointer(positions)[i] = low if rows[low] == row else -1


@entry
def flip_bits(mask: Octets, positions: Ints) -> None:
    for position in positions:
        pointer(mask)[position >> 3] ^= 1 << (position & 7)


@entry
def count_by_cell(assignments: IntRows, positions: Ints, change: int, counts: Ints) -> None:
    """Add `change` to the count of every cell that holds one of the positions."""
    for position in positions:
        for assignment in range(assignments.shape[1]):
            if assignments[position, assignment] >= 0:
                pointer(counts)[assignments[position, assignment]] += change
