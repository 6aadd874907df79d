import ctypes
import gc
import mmap
import os
import platform
import shutil
import weakref
from functools import partialmethod
from types import SimpleNamespace

import pytest
from distributed import Client
from hypothesis import HealthCheck, settings

import hatch_build
from ridgedask.errors import MemoryLimitError
from ridgedask.linalg import native
from ridgedask.methods import iterative, linear
from ridgedask.methods.dual import Dual
from ridgedask.methods.dual.form import DualForm
from ridgedask.methods.kernel import schedule as kernel_schedule
from ridgedask.methods.primal import Primal
from ridgedask.methods.primal import fit as primal_fit
from ridgedask.planning import spread, sweep, tiling
from ridgedask.sources import buffers
from tests.support.clusters import local_cluster

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Many tests search on noise, or drop many rows. test_search_warnings.py and test_pairing.py check the warnings."""
    for start in ("The best R² is negative", 'missing="drop" kept only'):
        config.addinivalue_line("filterwarnings", f"ignore:{start}:ridgedask.errors.RidgeDaskWarning")


def uses_cluster(item):
    """Fixtures that run a test in several places ask for the client late, so such a case is known by its name."""
    case = item.callspec.id.split("-") if hasattr(item, "callspec") else []
    return "client" in item.fixturenames or "cluster" in case or "workers" in case


def mark_slow(items):
    matrices = {}
    for item in items:
        if uses_cluster(item):
            item.add_marker("cluster")
        if item.get_closest_marker("cluster"):
            item.add_marker("slow")
        elif mark := item.get_closest_marker("mostly_slow"):
            matrices.setdefault((item.function, mark.kwargs.get("quick", 2)), []).append(item)
    for (_, quick), cases in matrices.items():
        kept = {step * (len(cases) - 1) // max(quick - 1, 1) for step in range(quick)}
        for index, item in enumerate(cases):
            if index not in kept:
                item.add_marker("slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Runs before `-m` selects."""
    mark_slow(items)
    # tracemalloc sees every thread, so memory is measured before the cluster's scheduler starts in this process.
    items.sort(key=lambda item: item.path.name != "test_memory.py")
    # Each full collection would visit all that has been imported.
    gc.freeze()


class TracedPages(mmap.mmap):
    """Tells tracemalloc of an anonymous map, which it would not see, so that tests of memory count large chunks."""

    def __init__(self, descriptor, *_, **__):
        if descriptor == -1:
            block = ctypes.c_uint(1), ctypes.c_size_t(id(self))
            ctypes.pythonapi.PyTraceMalloc_Track(*block, ctypes.c_size_t(len(self)))
            weakref.finalize(self, ctypes.pythonapi.PyTraceMalloc_Untrack, *block)


@pytest.fixture(scope="session", autouse=True)
def traced_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buffers, "mmap", SimpleNamespace(**vars(mmap) | {"mmap": TracedPages}))
        yield


@pytest.fixture
def caplog(caplog):
    """A running cluster has silenced every handler of Dask's log, pytest's among them."""
    caplog.set_level("WARNING")
    return caplog


@pytest.fixture(scope="session")
def two_workers():
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(two_workers):
    with Client(two_workers) as active:
        yield active


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    """Runs a test on local threads, and again on two worker processes."""
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture
def finely_cut(monkeypatch):
    """Makes small data take the paths of large data: many slabs, panels, tasks and waves."""
    sizes = {"RUN_SECONDS": 1e-9, "CLUSTER_RUN_SECONDS": 1e-9, "PARALLEL_SECONDS": 0, "OVERHEAD_SHARE": 1}
    sizes |= {"PANEL_BYTES": 1, "SLAB_BYTES": 1, "SLAB_LINES": 5, "MOST_RUNS_PER_SLOT": 2, "SECONDS_PER_SLOT": 0}
    for name, value in sizes.items():
        monkeypatch.setattr(sweep, name, value)


@pytest.fixture
def many_waves(monkeypatch, finely_cut):
    """A task for each strip of chunks, and a wave for each task that can run at once."""
    monkeypatch.setattr(sweep, "DECODE_RATE", 1.0)
    monkeypatch.setattr(sweep, "MOST_RUNS_PER_SLOT", 1)


@pytest.fixture
def long_scoring(monkeypatch):
    """Makes the scoring of small data count as long, so that it is checkpointed, and on a cluster sent to workers."""
    monkeypatch.setattr(spread, "FLOPS", 1.0)
    monkeypatch.setattr(spread, "CALLS_PER_SLOT", 2)


@pytest.fixture
def float32_products(monkeypatch):
    """Makes small data take float32 products wherever large data could."""
    monkeypatch.setattr(primal_fit, "FLOAT32_FEATURES", 0)
    monkeypatch.setattr(primal_fit, "FLOAT32_SHARE", float("inf"))


@pytest.fixture
def small_tiles(monkeypatch):
    """Cuts a matrix of a few dozen rows into several tiles, which no size in the tests divides evenly."""
    monkeypatch.setattr(tiling, "LARGEST_SIDE", 13)
    monkeypatch.setattr(tiling, "SMALLEST_SIDE", 2)


@pytest.fixture
def tiled(monkeypatch, small_tiles):
    """Makes small data take the path of a matrix that does not fit the process that solves."""

    def refuse(*arguments):
        raise MemoryLimitError("The test leaves no room.")

    def only_in_tiles(form, plan, *arguments):
        return plan(form, *arguments) if form.is_tiled else refuse()

    def plan_tiles(*arguments, in_memory=False):
        return refuse() if in_memory else tiling.plan_tiles(*arguments)

    for form in (Primal, Dual):
        monkeypatch.setattr(form, "plan", partialmethod(only_in_tiles, form.plan))
    monkeypatch.setattr(kernel_schedule, "plan_tiles", plan_tiles)
    # Otherwise "auto" might prefer conjugate gradients.
    monkeypatch.setattr(iterative, "_direct_seconds", lambda *_: 0.0)


@pytest.fixture
def lazy_coefficients(monkeypatch):
    """Makes a small dual fit leave its coefficients lazy, and save an X that was in memory in their place."""

    def only_lazily(form, plan, planner, spec):
        if not planner.is_lazy:
            raise MemoryLimitError("The test leaves no room.")
        return plan(form, planner, spec)

    for form in (Dual, *Dual.__subclasses__()):
        monkeypatch.setattr(form, "plan", partialmethod(only_lazily, form.plan))
    monkeypatch.setattr(linear, "LAZY_SHARE", 0)
    monkeypatch.setattr(DualForm, "is_smaller", True)
    monkeypatch.setattr(iterative, "_direct_seconds", lambda *_: 0.0)


@pytest.fixture(params=["memory", "scratch", "workers"])
def tile_location(request, small_tiles):
    """Runs a kernel test with its tiles in each place."""
    if request.param != "memory":
        request.getfixturevalue("tiled")
    if request.param == "workers":
        request.getfixturevalue("client")
    return request.param


@pytest.fixture(scope="session", params=[*hatch_build.FLAGS])
def compiled(request, tmp_path_factory):
    """The library that was built in place. It is compiled afresh if it is out of date, or CFLAGS add a sanitizer.

    A processor without AVX-512 runs that library's code, with its wider vectors, on AVX2's instructions.
    """
    if platform.machine() != "x86_64" or not shutil.which("cc"):
        pytest.skip("The native products need x86-64 and a C compiler.")

    def afresh(flags):
        hatch_build.compile_library(f"{flags} -Wall -Wextra -Werror", path := tmp_path_factory.mktemp("c") / "built.so")
        return ctypes.CDLL(str(path))

    name, built = request.param, hatch_build.SOURCES / hatch_build.library_file(request.param)
    is_built = built.exists() and "CFLAGS" not in os.environ
    functions = ctypes.CDLL(str(built)) if is_built else afresh(hatch_build.FLAGS[name])
    if name == "avx512" and not functions.is_supported():
        # No user runs this one, and it compiles several times faster at -O1.
        functions = afresh(f"{hatch_build.AVX2} -DVECTOR_BYTES=64 -Wno-psabi -O1")
    if not functions.is_supported():
        pytest.skip(f"This processor has no {name}.")
    return native.Library(name, functions)


@pytest.fixture
def each_instruction_set(compiled, monkeypatch):
    """Runs a test in this process on each native library that it can."""
    monkeypatch.delenv("RIDGEDASK_NATIVE", raising=False)
    monkeypatch.setattr(native, "_best", lambda: compiled)
