"""PLINK 1's genotypes: a .bed of two bits a call, with its samples in a .fam and its variants in a .bim."""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ridgedask.errors import PathNotFoundError, StoreError, warn
from ridgedask.linalg.blas import spans
from ridgedask.model import Array
from ridgedask.planning.layout import shifted
from ridgedask.sources import buffers
from ridgedask.sources.arrays.files import File, Strided, opening
from ridgedask.sources.arrays.formats import NOT_READ
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.base import Origins, touched
from ridgedask.sources.boxes import Box, Boxed, Take, extent, relative
from ridgedask.sources.failures import redacted, retried
from ridgedask.sources.labels.grid import CONTIG, COUNTED, ID, POSITION, REFERENCE, Coordinate, Variants
from ridgedask.sources.labels.pairing import LABELS_AT_ONCE, REPEATED, TEXT, located
from ridgedask.sources.paths import StorageOptions, as_given, is_url, local_path

# The third byte says that each variant's calls lie together.
HEADER = b"\x6c\x1b\x01"
# The four counts of A1 in each byte. Its lowest two bits are the first sample's.
COUNTS = np.array([2, np.nan, 1, 0], np.float32)[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
CHUNK_SAMPLES, CHUNK_VALUES = 2**12, 2**18
# NumPy widens the bytes that it looks up to eight each, so it gets only as many as then stay in the cache.
DECODED_AT_ONCE = 2**14
# So many variants are enough to tell a sample's calls from the bits that fill the last byte.
CHECKED_VARIANTS, FEWEST_CHECKED = 256, 50
_SUFFIX = re.compile(r"\.bed(?=$|\?[^/]*$)")


class Bed(Boxed):
    """Counts (samples, variants), from the bytes (variants, samples / 4) of each file. `swapped` ones count A2."""

    were_bytes = True

    def __init__(self, parts: Sequence[Strided], samples: int, swapped: Array | None = None) -> None:
        self._parts, self._swapped = parts, swapped
        self._edges = np.cumsum([0, *(each.shape[0] for each in parts)])
        self.name = parts[0].name + f" and {len(parts) - 1:,} more" * (len(parts) > 1)
        self.shape, self.dtype = (samples, int(self._edges[-1])), COUNTS.dtype
        self.is_remote, self.is_local = any(each.is_remote for each in parts), any(each.is_local for each in parts)
        rows = samples if self.is_remote else min(samples, CHUNK_SAMPLES)
        self.chunks = rows, min(max(CHUNK_VALUES // rows, 1), self.shape[1])

    def origins(self) -> Origins:
        return {"paths": [as_given(each.name) for each in self._parts], "swapped": self._swapped}

    def visit(self, box: Box, take: Take, ahead: Box | None = None) -> None:
        samples, variants = box
        stored = slice(samples.start // 4, -(-samples.stop // 4))
        counts = buffers.empty((*extent((variants, stored)), 4), self.dtype)
        for part, whole, own in touched(self._edges, variants):
            within = shifted(own, -whole.start), stored
            self._parts[part].visit(within, partial(_decode, counts[shifted(own, -variants.start)], within))
        if self._swapped is not None:
            np.subtract(2, counts, out=counts, where=self._swapped[variants, None, None])
        take(box, counts.reshape(len(counts), 4 * counts.shape[1])[:, shifted(samples, -4 * stored.start)].T)


def _decode(counts: Array, box: Box, part: Box, packed: Array) -> None:
    """Write the counts of a `part` of the bytes in `box`. With "clip", NumPy writes them in place."""
    out = counts[relative(part, box)]
    for span in spans(len(packed), DECODED_AT_ONCE // packed.shape[1] + 1):
        COUNTS.take(packed[span], axis=0, out=out[span], mode="clip")


def bed_named(value: Any) -> str:
    """The .bed that `value` names, or else "". On a disk the suffix may be left out, as for PLINK's --bfile."""
    if not isinstance(value, str | os.PathLike):
        return ""
    location = os.fspath(value)
    if not is_url(location) and not os.path.exists(local_path(location)):
        if os.path.isfile(local_path(f"{location}.bed")):
            return f"{location}.bed"
        if os.path.isfile(local_path(f"{location}.pgen")):
            raise StoreError(f"{location}.pgen {NOT_READ['pgen']}.")
    return location if _SUFFIX.search(location) else ""


def cells_of(text: bytes, name: str) -> Array:
    """The text (lines, 6 or more) of a .fam or a .bim, whose columns are separated by any spaces or tabs."""
    lines = text.decode("utf-8-sig", "backslashreplace").splitlines()
    widths = np.array([len(line.split()) for line in lines], int)
    if not widths.any():
        raise StoreError(f"{name} is empty.")
    width = max(int(widths[widths > 0][0]), 6)
    if (is_wrong := (widths > 0) & (widths != width)).any():
        line = int(is_wrong.argmax())
        raise StoreError(
            f"Line {line + 1:,} of {name} has {widths[line]:,} columns, not {width:,}: {lines[line][:80]!r}. The file "
            "may be cut short, or an ID may be empty or hold a space."
        )
    blocks = (" ".join(lines[span]).split() for span in spans(len(lines), LABELS_AT_ONCE))
    cells = np.concatenate([np.array(each, TEXT) for each in blocks]).reshape(-1, width)
    if cells[0, 1] == "IID":
        raise StoreError(f"{name} starts with a header, which would count as a sample. Delete that line.")
    return cells


def _file(location: str, options: StorageOptions) -> File:
    return File(location if is_url(location) else str(local_path(location)), options)


def _beside(bed: str, suffix: str, options: StorageOptions) -> Array:
    location = _SUFFIX.sub(suffix, bed)

    def read() -> bytes:
        with _file(location, options).open() as stream:
            return bytes(stream.read())

    try:
        with opening(location):
            return cells_of(retried(read), redacted(location))
    except PathNotFoundError as error:
        raise PathNotFoundError(f"{error} A .bed needs its .bim and its .fam beside it, under the same name.") from None


def _length(file: File, name: str) -> int:
    """Refuses a file that does not start as it should."""
    with file.open() as stream:
        start, length = stream.read(len(HEADER)), stream.seek(0, os.SEEK_END)
    if start == HEADER[:2] + b"\0":
        raise StoreError(f"{name} is in PLINK's old sample-major mode. Write it again with plink --make-bed.")
    if start != HEADER:
        raise StoreError(
            f"{name} starts with the bytes [{start.hex(' ')}], not with [{HEADER.hex(' ')}] as PLINK 1's genotypes do. "
            "It may be damaged, compressed, or a BED file of intervals. Write it with plink --make-bed."
        )
    return int(length)


def _packed(file: File, name: str, length: int, samples: int, variants: int) -> Strided:
    """The bytes (variants, samples / 4), if the .bed agrees with the numbers of lines in its .fam and .bim."""
    width, body = -(-samples // 4), length - len(HEADER)
    remedy = "Restore the .bed, .bim and .fam that were written together."
    if body != width * variants:
        causes = ["it is cut short"] * (body < width * variants)
        causes += [f"its .bim should list {body // width:,} variants"] * (body > 0 and body % width == 0)
        causes += [f"its .fam should list about {4 * body // variants:,} samples"] * (body > 0 and body % variants == 0)
        raise StoreError(
            f"{name} has {length:,} bytes, but the {samples:,} samples of its .fam and the {variants:,} variants of "
            f"its .bim take {width * variants + len(HEADER):,}, so {', or '.join(causes) or 'it is not theirs'}. "
            + remedy
        )
    packed = Strided(file, name, (variants, width), np.uint8, (width, 1), len(HEADER), HEADER)
    # A .fam with up to three lines too few or too many may give the same length, but would misname the samples.
    ends = packed.read_box((slice(0, min(variants, CHECKED_VARIANTS)), slice(width - 1, width)))
    last = (samples - 1) % 4
    if len(np.unique(ends >> 2 * last >> 2)) > 1:
        raise StoreError(f"{name} has calls for more than the {samples:,} samples of its .fam. {remedy}")
    if last and variants >= FEWEST_CHECKED and not (ends >> 2 * last).any():
        warn(
            f"The last sample of {name} has two copies of A1 at each of the first {len(ends)} variants, as it would "
            "if the .fam had a line too many. Check that the .fam belongs to this file."
        )
    return packed


def _variants(bim: Array, name: str) -> dict[str, Array]:
    try:
        positions = bim[:, 3].astype(np.float64).astype(np.int64)  # R writes 100000 as 1e+05.
    except ValueError as error:
        raise StoreError(f"The fourth column of the .bim of {name} must hold positions: {error}.") from None
    # PLINK 1 writes 0 for an allele that no sample has.
    counted, other = (np.where(bim[:, column] == "0", ".", bim[:, column]) for column in (4, 5))
    return {ID: bim[:, 1], CONTIG: bim[:, 0], POSITION: positions, REFERENCE: other, COUNTED: counted}


def _check_samples(first: Array, other: Array, names: tuple[str, str]) -> None:
    """Each is the FIDs and IIDs (samples, 2) of a file."""
    if len(first) != len(other):
        found = f"{len(first):,} samples against {len(other):,}"
    elif len(rows := np.flatnonzero((first != other).any(axis=1))):
        found = f"sample {rows[0] + 1:,} is " + " against ".join(repr(" ".join(x[rows[0]])) for x in (first, other))
    else:
        return
    raise StoreError(
        f"The .fam files of {names[0]} and {names[1]} differ: {found}. Files are joined by variants, so give them the "
        "same samples in the same order, with plink --keep and --indiv-sort. To join cohorts by samples instead, give "
        "open_array a list of the arrays that it opened."
    )


def _refuse_shared_variants(variants: Array, parts: Sequence[Strided]) -> None:
    """A glob may also match the file that the others were split from."""
    owners, firsts = np.repeat(np.arange(len(parts)), [each.shape[0] for each in parts]), dict[str, int]()
    for index in np.flatnonzero(located(variants, variants) == REPEATED):
        if (first := firsts.setdefault(variants[index], owners[index])) != owners[index]:
            raise StoreError(
                f"The variant {variants[index][:60]!r} is in both {parts[first].name} and {parts[owners[index]].name}, "
                "so it would count twice. Name files that hold different variants."
            )


def genotypes_in(beds: Sequence[str], options: StorageOptions) -> Variable:
    """The files' variants side by side. Reads each .bim and .fam whole, but hardly any calls."""
    parts, variants, samples = list[Strided](), [], np.empty(0)
    for bed in beds:
        file, name = _file(bed, options), redacted(bed)
        with opening(name):
            length = retried(partial(_length, file, name))
        fam, bim = (_beside(bed, suffix, options) for suffix in (".fam", ".bim"))
        samples = samples if parts else fam[:, :2]
        _check_samples(samples, fam[:, :2], (redacted(beds[0]), name))
        parts.append(_packed(file, name, length, len(fam), len(bim)))
        variants.append(_variants(bim, name))
    joined, ids = {key: np.concatenate([each[key] for each in variants]) for key in variants[0]}, samples[:, 1].copy()
    if len(parts) > 1:
        _refuse_shared_variants(Variants(joined).names(), parts)
    if len(repeats := ids[located(ids, ids) == REPEATED]):
        warn(
            f"The IID {repeats[0][:60]!r} is repeated in the .fam of {parts[0].name}. Samples are known by IID alone, "
            "so these can pair with other inputs only by position. Make the IIDs unique with plink --update-ids."
        )
    coords = {key: Coordinate(("variants",), values) for key, values in joined.items()}
    coords["sample_id"] = Coordinate(("samples",), ids)
    swapping = partial(Bed, parts, len(ids))
    return Variable(Bed(parts, len(ids)), ("samples", "variants"), coords, added=tuple(joined), swapping=swapping)
