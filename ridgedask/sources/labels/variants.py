"""Genetic variants, which are known by their ID, or else by their contig, position and alleles."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from ridgedask.errors import InputError
from ridgedask.model import Array
from ridgedask.sources.labels.pairing import ABSENT, TEXT, Wording, as_text, index_from, located

# The coordinates of a grid of variants. VCF Zarr's `variant_contig` is an index into its `contig_id`.
ID, CONTIG, CONTIG_INDEX, POSITION = "variant_id", "contig_id", "variant_contig", "variant_position"
REFERENCE, COUNTED = "reference_allele", "counted_allele"


def _joined(*parts: Array) -> Array:
    return reduce(lambda first, second: first + ":" + second, parts)


def _is_blank(values: Array) -> Array:
    return np.asarray((values == "") | (values == "."))


@dataclass(frozen=True)
class Variants:
    """Those of the coordinates above that the data has, each (p,)."""

    coords: Mapping[str, Array]

    @classmethod
    def of(cls, coords: Mapping[str, Array]) -> Self | None:
        return cls(coords) if ID in coords or {POSITION, REFERENCE, COUNTED} <= coords.keys() else None

    def text(self, name: str) -> Array:
        """Empty for a coordinate that the data lacks."""
        if name in self.coords:
            return as_text(self.coords[name])
        return np.full(len(self.coords.get(ID, self.coords.get(POSITION, ()))), "", TEXT)

    def unique_ids(self) -> Array:
        """Empty for a variant whose ID is missing or shared."""
        ids = self.text(ID).copy()
        ids[_is_blank(ids) | (located(ids, ids) < 0)] = ""
        return ids

    def names(self) -> Array:
        """The ID, or for a variant with no unique one, contig:position:reference:counted."""
        names, contig = self.unique_ids(), CONTIG if CONTIG in self.coords else CONTIG_INDEX
        if POSITION not in self.coords:
            return self.text(ID)
        if (lacking := names == "").any():
            parts = (contig, POSITION, REFERENCE, COUNTED)
            names[lacking] = _joined(*(self.text(each)[lacking] for each in parts if each in self.coords))
        return names

    def _sites(self, shared: set[str], in_any_order: bool) -> Array:
        contigs = self.text(CONTIG if CONTIG in shared else CONTIG_INDEX if CONTIG_INDEX in shared else "")
        # chr1 and 1 are two spellings of one contig.
        parts = [np.where(np.strings.startswith(contigs, "chr"), np.strings.replace(contigs, "chr", "", 1), contigs)]
        if COUNTED in shared:
            one, other = self.text(REFERENCE), self.text(COUNTED)
            is_kept = (one < other) | (not in_any_order)
            parts += [np.where(is_kept, one, other), np.where(is_kept, other, one)]
        return _joined(self.text(POSITION), *parts)

    def positions_in(self, other: "Variants") -> Array:
        """As `located` gives them."""
        shared = self.coords.keys() & other.coords.keys()
        telling = shared & {ID, CONTIG if CONTIG in shared else CONTIG_INDEX, POSITION, REFERENCE, COUNTED}
        if telling and all(np.array_equal(self.text(name), other.text(name)) for name in telling):
            return np.arange(len(self.text(ID)))
        ids = self.unique_ids()
        positions = np.where(ids == "", ABSENT, located(ids, other.unique_ids()))
        # A>AT and AT>A at one position are two variants, so the alleles are tried in their own order first.
        for in_any_order in (False, True) if POSITION in shared else ():
            if len(lacking := np.flatnonzero(positions == ABSENT)):
                sites = self._sites(shared, in_any_order)[lacking]
                positions[lacking] = located(sites, other._sites(shared, in_any_order))
        return positions

    def _agree(self, other: "Variants", positions: Array, order: tuple[str, str]) -> Array:
        """Whether our reference and counted allele are the other's in this order. One that is missing may be any."""
        pairs = [
            (self.text(mine), other.text(theirs)[positions])
            for mine, theirs in zip((REFERENCE, COUNTED), order, strict=True)
        ]
        agree = [
            (np.strings.upper(mine) == np.strings.upper(theirs)) | _is_blank(mine) | _is_blank(theirs)
            for mine, theirs in pairs
        ]
        return np.asarray(agree[0] & agree[1])

    def swapped_in(self, other: "Variants") -> Array:
        """A mask of the other's variants that count our reference allele."""
        positions, swapped = self.positions_in(other), np.zeros(len(other.text(ID)), bool)
        is_same, is_reverse = (
            self._agree(other, positions.clip(0), each) for each in ((REFERENCE, COUNTED), (COUNTED, REFERENCE))
        )
        swapped[positions[(positions >= 0) & is_reverse & ~is_same]] = True
        return swapped

    def index_in(self, other: "Variants", words: Wording) -> Array | None:
        """As `pair` gives it. The other's alleles must have been flipped by now."""
        positions = self.positions_in(other)
        length = len(other.text(ID))
        is_in_place = np.array_equal(positions, np.arange(length))
        index = None if is_in_place else index_from(positions, self.names(), length, words)
        if len(clashes := np.flatnonzero(~self._agree(other, positions, (REFERENCE, COUNTED)))):
            mine, theirs = int(clashes[0]), int(positions[clashes[0]])
            found, wanted = (
                f"{each.text(REFERENCE)[at][:20]}/{each.text(COUNTED)[at][:20]}"
                for each, at in ((other, theirs), (self, mine))
            )
            raise InputError(
                f"The variant {self.names()[mine][:60]!r} has the alleles {found!r} in {words.owner}, but {wanted!r} "
                f"in {words.wanter} ({len(clashes):,} differ). Only swapped alleles of calls are flipped, so put both "
                "on the same reference and strand."
            )
        return index
