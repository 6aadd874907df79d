"""PLINK's .fam as a table. It has no header, and its own ways to mark a gap."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ridgedask.errors import warn
from ridgedask.sources.arrays.plink import cells_of
from ridgedask.sources.failures import retried
from ridgedask.sources.tables.cells import GAP, matches
from ridgedask.sources.tables.delimited import MINUS_NINE, CsvTable
from ridgedask.sources.tables.files import File

PEDIGREE = ("FID", "IID", "PAT", "MAT", "SEX")


class FamTable(CsvTable):
    """Its phenotype is the column PHENO. Some programs add more, which are PHENO2 and so on."""

    index = frozenset(PEDIGREE)
    id_column = "IID"

    def __init__(self, files: Sequence[File], name: str, read_options: Mapping[str, Any] | None) -> None:
        # In the command, the options for the other tables come here too.
        super().__init__(files, name, {key: each for key, each in (read_options or {}).items() if key == "nullstr"})

    def _read(self, file: File) -> None:
        text = retried(partial(file.system.cat_file, file.path))
        self._digests.append(hashlib.sha256(text).hexdigest())
        cells = cells_of(text, file.name)
        names = [*PEDIGREE, "PHENO", *(f"PHENO{number}" for number in range(2, cells.shape[1] - 4))]
        sex = cells[:, PEDIGREE.index("SEX")]
        sex[(sex != "1") & (sex != "2")] = ""
        for name, column in zip(names[len(PEDIGREE) :], cells.T[len(PEDIGREE) :], strict=True):
            column[_are_missing(pa.array(column.tolist()), f"{name} of {file.name}")] = ""
        self._keep(file, names, iter([pa.array(cells.ravel().tolist())]))
        self._with_minus_nine = ""  # Any that is left is the ID of a parent or a family.


def _are_missing(cells: pa.Array, title: str) -> Any:
    """As in PLINK: -9 and NA, and also 0 if all others are 1 (control) or 2 (case)."""
    is_gap, is_zero, is_status = (
        matches(cells, pattern).to_numpy(zero_copy_only=False) for pattern in (f"{GAP}|{MINUS_NINE}", "^0$", "^[12]$")
    )
    if not (is_gap | is_zero | is_status).all():
        return is_gap
    if is_zero.any() and is_status.any():
        warn(
            f"{title} holds only 0, 1 and 2, so as in PLINK 1 is a control, 2 a case, and 0 a gap "
            f"({np.count_nonzero(is_zero):,} samples). If 0 is a value, give the phenotypes in a table of their own."
        )
    return is_gap | is_zero
