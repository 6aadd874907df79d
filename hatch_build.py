"""Compile the native products, once for each instruction set. `python hatch_build.py` does so in place.

Without a C compiler, or on another kind of processor, nothing is built, and BLAS does all the work.
"""

import hashlib
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "ridgedask" / "linalg" / "c"
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
AVX2 = "-mavx2 -mfma"
FLAGS = {
    "avx2": f"{AVX2} -DVECTOR_BYTES=32",
    "avx512": f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -DVECTOR_BYTES=64",
}


def compile_library(flags, output):
    # Never -ffast-math, which would reorder sums and assume that there is no NaN.
    options = f"{os.environ.get('CC') or 'cc'} -std=gnu11 -O3 -shared -fPIC {flags} {os.environ.get('CFLAGS', '')}"
    subprocess.run([*shlex.split(options), *sorted(SOURCES.glob("*.c")), "-o", output, "-lm"], check=True)


def library_file(name):
    """It holds the sources' digest, so that a library left from other sources is never loaded."""
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(SOURCES.glob("*.[ch]")))).hexdigest()[:12]
    return f"{name}-{digest}.so"


def compile_all(folder):
    for name, flags in FLAGS.items() if PLATFORM.endswith("x86_64") else ():
        try:
            compile_library(flags, Path(folder, library_file(name)))
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"The {name} products did not compile, so they will not be used: {error}")
    return sorted(Path(folder).glob("*.so"))


def compile_in_place():
    """Each library arrives whole, by a rename, since a running fit may be using the one before it."""
    with TemporaryDirectory(dir=SOURCES) as folder:
        fresh = {each.replace(SOURCES / each.name) for each in compile_all(folder)}
    for stale in set(SOURCES.glob("*.so")) - fresh:
        stale.unlink()


class NativeProducts(BuildHookInterface):
    """A wheel's libraries are compiled apart, so that building one leaves the checkout as it was."""

    def initialize(self, version, build_data):
        self.folder = TemporaryDirectory()
        if version == "editable":
            compile_in_place()
        elif libraries := compile_all(self.folder.name):
            build_data["force_include"] |= {str(each): f"ridgedask/linalg/c/{each.name}" for each in libraries}
            # They are loaded through ctypes, so one wheel serves every Python.
            build_data.update(pure_python=False, tag=f"py3-none-{PLATFORM}")

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()


if __name__ == "__main__":
    compile_in_place()
