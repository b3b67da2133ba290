"""The kernel's sums of products. Each keeps several sums in registers, to use every load well."""

from pellucid.kernels.lanes import inline, like, multiply_add
from pellucid.kernels.pointers import Pointer, advanced, keep_loops_rolled
from pellucid.kernels.traces.instruction import OPERANDS, operand


@inline
def linear(word: Pointer, cells: Pointer, tiles: Pointer) -> None:
    """The loops are over rows, outputs and inputs. `vectors._tiled` lays out the weights."""
    keep_loops_rolled()
    outputs, inputs = word[2], word[3]
    outs, out_i, _, _ = operand(word, cells, 0)
    xs, x_i, _, _ = operand(word, cells, 1)
    for row in range(word[1]):
        out, x = advanced(outs, row * out_i), advanced(xs, row * x_i)
        done, tile = 0, tiles
        while done < outputs:
            left = outputs - done
            if left <= 4 or left == 8:
                height = _tile(advanced(out, done), left, x, inputs, tile, 4)
            else:
                height = _tile(advanced(out, done), left, x, inputs, tile, 6)
            done += height
            tile = advanced(tile, 1 + height * (inputs + 1))


@inline
def _tile(out: Pointer, left: int, x: Pointer, inputs: int, tile: Pointer, height: int) -> int:
    """Up to `height` outputs. Where that is four, the compiler drops the other two sums."""
    keep_loops_rolled()
    w = advanced(tile, 1 + inputs * height)
    a, b, c = like(x[0], w[0]), like(x[0], w[1]), like(x[0], w[2])
    d, e, f = like(x[0], w[3]), like(x[0], w[4]), like(x[0], w[5])
    for i in range(int(tile[0]), inputs):
        w, term = advanced(tile, 1 + i * height), x[i]
        a, b = multiply_add(term, w[0], a), multiply_add(term, w[1], b)
        c, d = multiply_add(term, w[2], c), multiply_add(term, w[3], d)
        e, f = multiply_add(term, w[4], e), multiply_add(term, w[5], f)
    # Sums past the last output land on it, and are then overwritten.
    last = min(left, height) - 1
    if height == 6:
        out[last] = f
        out[4] = e
    out[min(3, last)] = d
    out[min(2, last)] = c
    out[min(1, last)] = b
    out[0] = a
    return height


@inline
def outer_product(word: Pointer, cells: Pointer) -> None:
    """Two by two results at a time. At an odd end, one is made twice."""
    keep_loops_rolled()
    rows, columns, terms = word[1], word[2], word[3]
    out, out_i, out_j, _ = operand(word, cells, 0)
    xs, x_i, _, x_k = operand(word, cells, 1)
    ys, _, y_j, y_k = operand(word, cells, 2)
    for j in range(0, columns, 2):
        next_j = min(j + 1, columns - 1)
        y, next_y = advanced(ys, j * y_j), advanced(ys, next_j * y_j)
        for i in range(0, rows, 2):
            next_i = min(i + 1, rows - 1)
            x, next_x = advanced(xs, i * x_i), advanced(xs, next_i * x_i)
            a = b = c = d = like(x[0], 0)
            for k in range(terms):
                p, q = x[k * x_k], next_x[k * x_k]
                r, s = y[k * y_k], next_y[k * y_k]
                a, b = multiply_add(p, r, a), multiply_add(p, s, b)
                c, d = multiply_add(q, r, c), multiply_add(q, s, d)
            out[i * out_i + j * out_j], out[i * out_i + next_j * out_j] = a, b
            out[next_i * out_i + j * out_j], out[next_i * out_i + next_j * out_j] = c, d


@inline
def dot(word: Pointer, cells: Pointer) -> None:
    """Three results at a time. At the end, one is made more than once."""
    keep_loops_rolled()
    last, terms = word[2] - 1, word[3]
    out, out_i, out_j, _ = operand(word, cells, 0)
    xs, x_i, x_j, x_k = operand(word, cells, 1)
    ys, y_i, y_j, y_k = operand(word, cells, 2)
    is_square = word[OPERANDS + 4] == word[OPERANDS + 8] and (x_i, x_j, x_k) == (y_i, y_j, y_k)
    for i in range(word[1]):
        x, y = advanced(xs, i * x_i), advanced(ys, i * y_i)
        for j in range(0, last + 1, 3):
            m, n = min(j + 1, last), min(j + 2, last)
            a = b = c = like(x[0], 0)
            if is_square:
                for k in range(terms):
                    p, q, r = x[j * x_j + k * x_k], x[m * x_j + k * x_k], x[n * x_j + k * x_k]
                    a, b, c = multiply_add(p, p, a), multiply_add(q, q, b), multiply_add(r, r, c)
            else:
                for k in range(terms):
                    a = multiply_add(x[j * x_j + k * x_k], y[j * y_j + k * y_k], a)
                    b = multiply_add(x[m * x_j + k * x_k], y[m * y_j + k * y_k], b)
                    c = multiply_add(x[n * x_j + k * x_k], y[n * y_j + k * y_k], c)
            z = advanced(out, i * out_i)
            z[j * out_j], z[m * out_j], z[n * out_j] = a, b, c
