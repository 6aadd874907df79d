"""A symmetric matrix that no process holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgedask.graphs.tiles.homes import Home, later
from ridgedask.linalg import blas, tiles
from ridgedask.model import Array
from ridgedask.planning.layout import between
from ridgedask.sources.base import Graph

# Tile (i, j), for i >= j, as an argument of a task in the graph: a handle, or from `later`.
Recipe = Callable[[Graph, int, int], Any]


def triangle(count: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(count) for j in range(i + 1)]


def kept_within(edges: Array, kept: Array) -> list[tuple[int, Array]]:
    """The number of each interval in which the mask `kept` holds anything, and those positions in it."""
    return [(index, np.flatnonzero(kept[span])) for index, span in enumerate(between(edges)) if kept[span].any()]


def edges_of(parts: list[tuple[int, Array]]) -> Array:
    return np.cumsum([0, *(len(positions) for _, positions in parts)])


@dataclass(frozen=True)
class TiledMatrix:
    """The recipe's tiles plus a constant. Tiles that are `is_fresh` are made anew whenever they are used."""

    home: Home
    edges: Array
    recipe: Recipe
    own_diagonal: Array
    is_fresh: bool
    constant: float = 0.0

    @classmethod
    def of(cls, home: Home, edges: Array, recipe: Recipe, is_fresh: bool) -> "TiledMatrix":
        graph = Graph()
        corners = [later(tiles.diagonal_of, recipe(graph, i, i)) for i in range(len(edges) - 1)]
        diagonal = home.compute(graph, [home.add(graph, "diagonal", each, is_tile=False) for each in corners])
        return cls(home, edges, recipe, np.concatenate(diagonal), is_fresh)

    @classmethod
    def stored(cls, home: Home, edges: Array, handles: dict[tuple[int, int], Any]) -> "TiledMatrix":
        return cls.of(home, edges, lambda graph, i, j: handles[i, j], False)

    @classmethod
    def computed(cls, home: Home, edges: Array, recipe: Recipe, maker: Home) -> "TiledMatrix":
        """The recipe's tiles, stored. If another `maker` computes them, they are fetched a row at a time."""
        handles, pairs = dict[tuple[int, int], Any](), triangle(len(edges) - 1)
        for wave in blas.spans(len(pairs), len(pairs) if maker is home else len(edges)):
            graph = Graph()
            found = maker.keep(graph, [maker.add(graph, "tile", recipe(graph, *pair)) for pair in pairs[wave]])
            handles.update(zip(pairs[wave], found if maker is home else maker.fetch(found), strict=True))
        return cls.stored(home, edges, handles)

    def __len__(self) -> int:
        return int(self.edges[-1])

    def diagonal(self) -> Array:
        return self.own_diagonal + self.constant

    def restricted(self, kept: Array) -> "TiledMatrix":
        """The rows and columns in the mask `kept`. Nothing is computed."""
        if kept.all():
            return self
        parts = kept_within(self.edges, kept)

        def recipe(graph: Graph, i: int, j: int) -> Any:
            return later(tiles.sub_tile, self.recipe(graph, parts[i][0], parts[j][0]), parts[i][1], parts[j][1])

        return replace(self, edges=edges_of(parts), recipe=recipe, own_diagonal=self.own_diagonal[kept], is_fresh=True)

    def __matmul__(self, right: Array) -> Array:
        """For right (size, t). Each tile is visited once. Costs 2 size² t flops."""
        spans, product = between(self.edges), np.zeros(right.shape) + self.constant * right.sum(axis=0)
        parts, pairs = [self.home.place(np.ascontiguousarray(right[span])) for span in spans], triangle(len(spans))
        # The results of a wave take no more room than `right` twice over, or than one tile.
        for wave in blas.spans(len(pairs), max(len(spans), len(self) // len(spans) // (2 * right.shape[1]))):
            graph = Graph()
            work = [
                later(tiles.products, self.recipe(graph, i, j), parts[j], parts[i] if i > j else None)
                for i, j in pairs[wave]
            ]
            found = self.home.compute(graph, [self.home.add(graph, "product", each, is_tile=False) for each in work])
            for pair, terms in zip(pairs[wave], found, strict=True):
                for index, term in zip(pair, terms, strict=False):
                    product[spans[index]] += term
        return product

    def gathered(self) -> Array:
        """The whole matrix, in this process."""
        spans, whole = between(self.edges), np.empty((len(self), len(self)), order="F")
        for i, j in triangle(len(spans)):
            graph = Graph()
            tile = later(tiles.with_ridge, self.recipe(graph, i, j), self.is_fresh, self.constant, None)
            (whole[spans[i], spans[j]],) = self.home.compute(graph, [self.home.add(graph, "tile", tile, is_tile=False)])
        return blas.mirror(whole)
