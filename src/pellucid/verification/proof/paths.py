"""Kernels on a graph whose paths are inputs.

Every path runs from node 0 to the last node, by one edge of each layer, and each edge leads to a
higher number. An edge carries a *letter*, which stands for some tokens at some positions.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pellucid.kernels.compilation import kernel

Array = NDArray[Any]

ROUNDS = 60
"""More than Dinkelbach's iteration takes to settle, as a rule. It mostly takes three."""
_LEAST_EXPONENT = -600.0


class Paths(NamedTuple):
    starts: Array
    """The edges from node `n` are those from `starts[n]` up to `starts[n + 1]`."""
    ends: Array
    """The node that each edge leads to."""
    letters: Array


@kernel
def kept(paths: Paths, allowed: Array) -> tuple[Paths, float]:
    """The paths whose letters are all `allowed`, without dead ends, and how many they are."""
    starts, ends, letters = paths
    nodes = len(starts) - 1
    onward = np.zeros(nodes)  # How many paths lead from each node to the last.
    onward[-1] = 1
    for node in range(nodes - 2, -1, -1):
        for edge in range(starts[node], starts[node + 1]):
            if allowed[letters[edge]]:
                onward[node] += onward[ends[edge]]

    numbers = np.zeros(nodes, np.int32)  # At first 1 for a node that is reached.
    numbers[0] = 1
    new = Paths(starts.copy(), ends.copy(), letters.copy())
    new.starts[0] = node_count = edge_count = 0
    for node in range(nodes):
        if numbers[node]:
            for edge in range(starts[node], starts[node + 1]):
                if allowed[letters[edge]] and onward[ends[edge]]:
                    numbers[ends[edge]] = 1
                    new.ends[edge_count] = ends[edge]
                    new.letters[edge_count] = letters[edge]
                    edge_count += 1
            numbers[node] = node_count
            node_count += 1
            new.starts[node_count] = edge_count
    for edge in range(edge_count):
        new.ends[edge] = numbers[new.ends[edge]]
    starts, ends = new.starts[: node_count + 1].copy(), new.ends[:edge_count].copy()
    return Paths(starts, ends, new.letters[:edge_count].copy()), onward[0]


@kernel
def merged(paths: Paths) -> Paths:
    """The same paths, with edges led to just one of any nodes that have the same future.

    That leaves the others unreached, for `kept` to drop.
    """
    starts, ends, letters = paths.starts, paths.ends.copy(), paths.letters
    nodes = len(starts) - 1
    twins = np.zeros(nodes, np.int32)
    last_with_hash = np.zeros(4 * nodes + 1, np.int32)
    for node in range(nodes - 1, -1, -1):
        first, count = starts[node], starts[node + 1] - starts[node]
        key = 0
        for edge in range(first, first + count):
            ends[edge] = twins[ends[edge]]
            key = (key * 1_000_003 + ends[edge] * 8191 + letters[edge]) & (2**40 - 1)
        key %= len(last_with_hash)
        other = last_with_hash[key]
        same = other > 0 and starts[other + 1] - starts[other] == count
        for index in range(count if same else 0):  # The hash only suggests a twin.
            own, theirs = first + index, starts[other] + index
            same = same and ends[own] == ends[theirs] and letters[own] == letters[theirs]
        twins[node] = last_with_hash[key] = other if same else node
    return Paths(starts, ends, letters)


@kernel
def _in_use(paths: Paths, cells_of: Array, cell_count: int) -> tuple[Array, Array, Array, Array]:
    """Number afresh the letters and cells that occur, so that a small graph is quick.

    Returns each edge's letter, each letter's cells, and the old numbers of letters and cells.
    """
    letter_numbers = np.zeros(len(cells_of), np.int32)  # One too high, so that 0 means none.
    cell_numbers = np.zeros(cell_count, np.int32)
    edge_letters, own_cells = paths.letters.copy(), np.zeros(cells_of.shape, np.int32)
    letters, cells = letter_numbers.copy(), cell_numbers.copy()
    letters_seen = cells_seen = 0
    for edge, letter in enumerate(paths.letters):
        if not letter_numbers[letter]:
            for index, cell in enumerate(cells_of[letter]):
                if cell >= 0 and not cell_numbers[cell]:
                    cells[cells_seen] = cell
                    cells_seen += 1
                    cell_numbers[cell] = cells_seen
                own_cells[letters_seen, index] = cell_numbers[cell] - 1 if cell >= 0 else -1
            letters[letters_seen] = letter
            letters_seen += 1
            letter_numbers[letter] = letters_seen
        edge_letters[edge] = letter_numbers[letter] - 1
    return edge_letters, own_cells[:letters_seen], letters[:letters_seen], cells[:cells_seen]


@kernel
def _longest(paths: Paths, cells_of: Array, costs: Array, above: float, routes: Array) -> Array:
    """For each column of `costs` `(cell, direction)`, the greatest sum over a path's cells.

    If that is `above` a mark, such a path's letters are written to `routes` `(direction, layer)`.
    """
    starts, ends, letters = paths
    width = costs.shape[1]
    sums = np.zeros((len(cells_of), width))  # (letter, direction)
    for letter in range(len(cells_of)):
        for cell in cells_of[letter]:
            if cell < 0:
                break
            for column in range(width):
                sums[letter, column] += costs[cell, column]

    onward = np.zeros((len(starts) - 1, width))  # The best from each node to the last.
    best = np.zeros(width)
    for node in range(len(starts) - 3, -1, -1):
        best[:] = -np.inf
        for edge in range(starts[node], starts[node + 1]):
            letter, end = letters[edge], ends[edge]
            for column in range(width):
                best[column] = max(best[column], sums[letter, column] + onward[end, column])
        for column in range(width):
            onward[node, column] = best[column]

    for column in range(width):
        node = 0
        for layer in range(routes.shape[1] if onward[0, column] > above else 0):
            edge, goal = starts[node], onward[node, column]
            while sums[letters[edge], column] + onward[ends[edge], column] < goal:
                edge += 1
            routes[column, layer], node = letters[edge], ends[edge]
    return onward[0]


@kernel
def _weights(scores: Array, cells: Array) -> Array:
    """`(cell, 2)`: the least and the most that each can weigh, on one scale for all."""
    top = -np.inf
    for cell in cells:
        top = max(top, scores[cell, 1])
    weights = np.zeros((len(cells), 2))
    for index, cell in enumerate(cells):
        low, high = scores[cell, 0] - top, scores[cell, 1] - top
        # Rounding away from the truth keeps both clear of float64's underflow.
        weights[index, 0] = np.exp(low) if low > _LEAST_EXPONENT else 0.0
        weights[index, 1] = np.exp(max(high, _LEAST_EXPONENT))
    return weights


@kernel
def _add_costs(costs: Array, weights: Array, values: Array, levels: Array, scale: float) -> None:
    """Add `scale * weight * (value - level)`, with whichever weight makes that largest."""
    for cell in range(len(values)):
        low, high = scale * weights[cell, 0], scale * weights[cell, 1]
        for column in range(len(levels)):
            excess = values[cell, column] - levels[column]
            costs[cell, column] += max(low * excess, high * excess)


@kernel
def _highest_mean(
    paths: Paths,
    cells_of: Array,
    weights: Array,
    values: Array,
    nudge: Array,
    rounds: int,
    routes: Array,
) -> Array:
    """For each column of `values` `(cell, direction)`, a level that no weighted mean passes.

    A mean is at most a level exactly if the sum of `weight * (value - level)` is at most 0. If
    the longest path's sum is not, its own mean is the next level to try (Dinkelbach, 1967).
    """
    width = values.shape[1]
    ceilings = values[0].copy()  # The highest value will do, until a level is found that holds.
    for cell in range(len(values)):
        for column in range(width):
            ceilings[column] = max(ceilings[column], values[cell, column])

    levels, total, node = np.zeros(width), 0.0, 0  # Start from the mean of the first path.
    for layer in range(routes.shape[1]):
        letter, node = paths.letters[paths.starts[node]], paths.ends[paths.starts[node]]
        for column in range(width):
            routes[column, layer] = letter
        for cell in cells_of[letter]:
            if cell >= 0:
                total += weights[cell, 1]
                for column in range(width):
                    levels[column] += (
                        weights[cell, 1] / total * (values[cell, column] - levels[column])
                    )

    for _ in range(rounds):
        costs = np.zeros(values.shape)
        _add_costs(costs, weights, values, levels, 1.0)
        longest = _longest(paths, cells_of, costs, 0.0, routes)
        settled = True
        for column in range(width):
            if longest[column] <= 0:
                ceilings[column] = levels[column]
                continue
            settled = False
            total = 0.0
            for letter in routes[column]:
                for cell in cells_of[letter]:
                    if cell >= 0:
                        total += weights[cell, int(values[cell, column] > levels[column])]
            levels[column] += longest[column] / total + nudge[column]
        if settled:
            break
    return ceilings


@kernel
def farthest(
    paths: Paths,
    layers: int,
    cells_of: Array,
    scores: Array,
    values: Array,
    nudge: Array,
    rounds: int,
) -> tuple[Array, Array]:
    """In each direction, a bound on the sum of the heads' outputs, and a path that comes near it.

    For one head the bound is exact, but for `nudge`.

    Args:
        paths: The inputs. There must be some.
        layers: How many edges a path has.
        cells_of: `(letter, any)`: the cells that each letter fills, and then -1.
        scores: `(head, cell, 2)`: the least and the most that the attention score can be.
        values: `(head, cell, direction)`: the most that the value can be.
        nudge: `(direction)`: how near to the truth is near enough.
        rounds: The most steps of Dinkelbach's iteration. With too few, the bound is a loose one.
    """
    heads, cell_count, width = values.shape
    edge_letters, cells_of, letters, cells = _in_use(paths, cells_of, cell_count)
    paths = Paths(paths.starts, paths.ends, edge_letters)
    bounds, routes = np.zeros(width), np.zeros((width, layers), np.int32)
    shortfalls = np.zeros((len(cells), width))
    own = np.zeros((len(cells), width))
    for head in range(heads):
        weights = _weights(scores[head], cells)
        for index, cell in enumerate(cells):
            for column in range(width):
                own[index, column] = values[head, cell, column]
        levels = _highest_mean(paths, cells_of, weights, own, nudge, rounds, routes)
        for column in range(width):
            bounds[column] += levels[column]
        if heads > 1:
            # A head falls short of its level by its sum over its total weight, and so by no less
            # than that sum over the greatest total. That is linear in the path, for all heads.
            greatest = _longest(paths, cells_of, weights, np.inf, routes)[1]
            _add_costs(shortfalls, weights, own, levels, 1 / greatest)
    if heads > 1:
        for column, together in enumerate(_longest(paths, cells_of, shortfalls, -np.inf, routes)):
            bounds[column] += together
    for column in range(width):
        for layer in range(layers):
            routes[column, layer] = letters[routes[column, layer]]
    return bounds, routes
