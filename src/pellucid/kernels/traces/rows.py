"""The kernel's steps that read rows of a table. Each lane needs other rows, so here a vector runs
along a row, and the result is turned to lie along the lanes afterwards.
"""

from pellucid.kernels.lanes import inline, multiply_add
from pellucid.kernels.pointers import (
    Pointer,
    advanced,
    as_vectors,
    four_columns,
    keep_loops_rolled,
    lane_count,
)
from pellucid.kernels.traces.instruction import OPERANDS, WIDTH


@inline
def look_up(word: Pointer, numbers: Pointer, table: Pointer, offsets: Pointer) -> None:
    for i in range(word[1]):
        for j in range(word[2]):
            rows = _numbers_at(word, numbers, 1, i, j)
            for lane in range(lane_count(numbers)):
                offsets[lane] = int(rows[lane]) * word[3]
            _turn(_numbers_at(word, numbers, 0, i, j), table, offsets, word[3])


@inline
def mix(word: Pointer, numbers: Pointer, table: Pointer, spare: Pointer, offsets: Pointer) -> None:
    """Lane by lane into `spare`, as `(query, lane, vector)`; two queries at a time."""
    keep_loops_rolled()
    queries, heads, keys, count = word[1], word[2], word[3], lane_count(numbers)
    vectors = (word[WIDTH] + count - 1) // count
    stride = vectors + 1  # An odd last vector is done with one more, which needs somewhere to go.
    weights, rows = _numbers_at(word, numbers, 1, 0, 0), _numbers_at(word, numbers, 2, 0, 0)
    for lane in range(count):
        for key in range(keys):
            offsets[key] = int(rows[key * count + lane]) * (heads + 1) * vectors
        # Counting back from the last query leaves any odd one where it sees the fewest keys.
        for late in range(queries - 1, -1, -2):
            early = max(late - 1, 0)
            first = advanced(weights, early * heads * keys * count + lane)
            second = advanced(weights, late * heads * keys * count + lane)
            out = advanced(as_vectors(spare), (early * count + lane) * stride)
            sizes = heads, keys, vectors, keys - queries + early, late - early, count * stride
            done = 0
            while done < vectors:
                rest = advanced(out, done), advanced(as_vectors(table), done), offsets
                if vectors % 3:
                    done += _mix_tile(rest, first, second, sizes, 2)
                else:
                    done += _mix_tile(rest, first, second, sizes, 3)
    for query in range(queries):
        for lane in range(count):
            offsets[lane] = (query * count + lane) * stride * count
        out = advanced(_numbers_at(word, numbers, 0, 0, 0), query * word[WIDTH] * count)
        _turn(out, spare, offsets, word[WIDTH])


@inline
def _mix_tile(places: Pointer, first: Pointer, second: Pointer, sizes: Pointer, width: int) -> int:
    """Two queries by two or three vectors. With two, the compiler drops the other sums."""
    keep_loops_rolled()
    out, table, offsets = places
    heads, keys, vectors, own_key, gap, between_queries = sizes
    row = advanced(table, offsets[own_key] + heads * vectors)
    a, b, c = row[0], row[1], row[width - 1]
    row = advanced(table, offsets[own_key + gap] + heads * vectors)
    d, e, f = row[0], row[1], row[width - 1]
    for head in range(heads):
        written = advanced(table, head * vectors)
        for key in range(own_key + gap + 1):
            row, at = advanced(written, offsets[key]), (head * keys + key) * lane_count(first)
            p, q = first[at], second[at]
            a, d = multiply_add(row[0], p, a), multiply_add(row[0], q, d)
            b, e = multiply_add(row[1], p, b), multiply_add(row[1], q, e)
            c, f = multiply_add(row[2], p, c), multiply_add(row[2], q, f)
    later = advanced(out, gap * between_queries)
    out[0], out[1], later[0], later[1] = a, b, d, e
    if width == 3:
        out[2], later[2] = c, f
    return width


@inline
def _turn(out: Pointer, source: Pointer, offsets: Pointer, width: int) -> None:
    """Each lane's row of `source`, which starts at its offset, as `width` cells."""
    keep_loops_rolled()
    cells, last = as_vectors(out), width - 1
    for column in range(0, width, 4):
        a, b, c, d = four_columns(advanced(source, column), offsets)
        # Columns past the last land on it, and are then overwritten.
        cells[min(column + 3, last)] = d
        cells[min(column + 2, last)] = c
        cells[min(column + 1, last)] = b
        cells[column] = a


@inline
def _numbers_at(word: Pointer, numbers: Pointer, which: int, i: int, j: int) -> Pointer:
    at = OPERANDS + 4 * which
    cell = word[at] + i * word[at + 1] + j * word[at + 2]
    return advanced(numbers, cell * lane_count(numbers))
