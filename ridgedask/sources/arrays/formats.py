"""The formats of single files that hold arrays."""

from typing import Protocol

from ridgedask.errors import StoreError
from ridgedask.sources.arrays import hdf5, netcdf, npy
from ridgedask.sources.arrays.files import File, file_at, opening
from ridgedask.sources.arrays.variables import Variable
from ridgedask.sources.failures import redacted
from ridgedask.sources.paths import Location
from ridgedask.sources.request import Request


class Format(Protocol):
    """A module. At a URL, only one of its `SUFFIXES` tells where the file's name ends."""

    @property
    def SUFFIXES(self) -> tuple[str, ...]: ...

    def recognises(self, signature: bytes, name: str) -> bool:
        """From a file's first eight bytes, and its name."""

    def variable_in(self, file: File, inner: str, outer: str, request: Request) -> Variable:
        """The array at the path `inner` inside the file, which the user knows as `outer`. Reads no value."""


FORMATS: tuple[Format, ...] = (npy, netcdf, hdf5)
_TORCH = "is a PyTorch file, which holds a pickle. Load it yourself, and pass the tensor or save it with numpy.save"
# For a file that no format recognises, by its suffix.
NOT_READ = {
    "npz": "is an archive, which cannot be read in parts. Save each array with numpy.save",
    "pt": _TORCH,
    "pth": _TORCH,
    "safetensors": "is a safetensors file. Load it yourself, and pass the tensor or save it with numpy.save",
    "mat": "is not a MATLAB file of version 7.3. Save it with -v7.3, or pass the array from scipy.io.loadmat",
    "pgen": "is in PLINK 2's format. Write a .bed with: plink2 --pfile NAME --max-alleles 2 --make-bed --out NAME",
    "ped": "is in PLINK's text format. Write a .bed with: plink --file NAME --make-bed --out NAME",
    "bim": "only lists variants. Name the .bed beside it, or several as in chr*.bed",
}


def from_file(location: Location, request: Request) -> Variable | None:
    """None unless the path runs through a file in one of these formats."""
    suffixes = [suffix for each in FORMATS for suffix in each.SUFFIXES] + [*NOT_READ]
    if (found := file_at(location, request.storage_options, suffixes)) is None:
        return None
    file, inner = found
    outer = redacted(location).rstrip("/").removesuffix(inner).rstrip("/")
    with opening(outer):
        signature = file.signature()
        for each in FORMATS:
            if each.recognises(signature, outer):
                return each.variable_in(file, inner, outer, request)
    if cause := NOT_READ.get(outer.rpartition(".")[2].lower()):
        raise StoreError(f"{outer} {cause}.")
    return None
