"""Compile the native products, once for each instruction set. `python hatch_build.py` does so in place.

Without a C compiler, or on another kind of processor, nothing is built, and BLAS does all the work.
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent / "ridgedask" / "linalg" / "c"
AVX2 = "-mavx2 -mfma"
FLAGS = {
    "avx2": f"{AVX2} -DVECTOR_BYTES=32",
    "avx512": f"{AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -DVECTOR_BYTES=64",
}


def compile_library(flags, output):
    # Never -ffast-math, which would reorder sums and assume that there is no NaN.
    options = f"{os.environ.get('CC', 'cc')} -std=gnu11 -O3 -shared -fPIC {flags} {os.environ.get('CFLAGS', '')}"
    subprocess.run([*shlex.split(options), *sorted(SOURCES.glob("*.c")), "-o", output, "-lm"], check=True)


def compile_all():
    """The names hold the sources' digest, so that a library left from other sources is never loaded."""
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in sorted(SOURCES.glob("*.[ch]")))).hexdigest()[:12]
    for stale in SOURCES.glob("*.so"):
        stale.unlink()
    if platform.machine() == "x86_64" and shutil.which(shlex.split(os.environ.get("CC", "cc"))[0]):
        for name, flags in FLAGS.items():
            try:
                compile_library(flags, SOURCES / f"{name}-{digest}.so")
            except subprocess.CalledProcessError:
                print(f"The {name} products did not compile, so they will not be used.")
    return sorted(SOURCES.glob("*.so"))


class NativeProducts(BuildHookInterface):
    def initialize(self, version, build_data):
        if compile_all():
            # They are loaded through ctypes, so one wheel serves every Python.
            tag = f"py3-none-{sysconfig.get_platform().replace('-', '_').replace('.', '_')}"
            build_data.update(pure_python=False, tag=tag, artifacts=["ridgedask/linalg/c/*.so"])


if __name__ == "__main__":
    compile_all()
