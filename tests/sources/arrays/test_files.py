""".npy files and HDF5 datasets."""

import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import ridgedask as rd
from ridgedask.sources.arrays import files
from ridgedask.sources.opening import open_source
from tests.support import fields
from tests.support.checks import assert_exact


def hdf5(path, values, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/X", data=values, **options)
    return f"{path}/group/X"


def npy(path, values):
    np.save(path, values, allow_pickle=True)
    return path


WRITERS = {
    "npy": lambda folder, x: npy(folder / "x.npy", x),
    "npy in Fortran order": lambda folder, x: npy(folder / "x.npy", np.asfortranarray(x, ">f8")),
    "HDF5": lambda folder, x: hdf5(folder / "x.h5", x),
    "HDF5 in chunks": lambda folder, x: hdf5(folder / "x.h5", x, chunks=(7, 3), compression="gzip"),
}


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_by_its_path(kind, problem, tmp_path, anywhere):
    x, y = problem
    path = WRITERS[kind](tmp_path, x)
    for form in ("primal", "dual"):
        assert_exact(model := rd.Ridge(form=form).fit(path, npy(tmp_path / "y.npy", y)), x, y)
    np.testing.assert_allclose(model.predict(path).compute(), model.predict(x), rtol=1e-12)


@pytest.mark.slow
@given(st.data())
def test_any_window_of_any_layout(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    values, folder = np.arange(np.prod(shape), dtype="i2").reshape(shape), tmp_path_factory.mktemp("window")
    axis, order = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.sampled_from("CF"))
    chunks = tuple(data.draw(st.integers(1, length)) for length in shape)
    expected = np.moveaxis(values, axis, 0).reshape(shape[axis], -1)
    window = [
        slice(start := data.draw(st.integers(0, n - 1)), data.draw(st.integers(start + 1, n))) for n in expected.shape
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "MAPPED_BYTES", data.draw(st.integers(1, 64)))
        for path in (
            npy(folder / "x.npy", np.array(values, order=order)),
            hdf5(folder / "x.h5", values, chunks=chunks),
        ):
            source = open_source(rd.open_array(path, sample_dim=axis), "X")
            np.testing.assert_array_equal(source.standalone_reader(*window).read(*window), expected[*window])


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_h5py_dataset(mode, problem, tmp_path, anywhere):
    hdf5(tmp_path / "x.h5", problem[0], chunks=(7, 3))
    with h5py.File(tmp_path / "x.h5", mode) as file:
        dataset = file["group/X"]
        assert open_source(dataset, "X").is_local == (mode == "r+")
        assert_exact(rd.Ridge().fit(dataset, problem[1]), *problem)
    with pytest.raises(rd.InputError, match="is closed"):
        rd.Ridge().fit(dataset, problem[1])


def test_labels_in_files(problem, tmp_path):
    labels = np.array(["ant", "bée"])[np.arange(60) % 2]
    for y in (
        npy(tmp_path / "y.npy", labels),
        hdf5(tmp_path / "y.h5", labels.astype(object), dtype=h5py.string_dtype()),
    ):
        assert rd.RidgeClassifier().fit(problem[0], y).classes_.tolist() == ["ant", "bée"]


@pytest.mark.parametrize("chunks", [(10, 4), None])
def test_chunks_that_were_never_written(chunks, problem, tmp_path):
    (x, y), path = problem, tmp_path / "x.h5/X"
    with h5py.File(path.parent, "w") as file:
        dataset = file.create_dataset("X", x.shape, "f8", chunks=chunks, fillvalue=7)
        if chunks:
            dataset[:20], dataset[30:], dataset[20:30, :4] = x[:20], x[30:], x[20:30, :4]
        x = dataset[...]
    label = r"\(2, 1\)" if chunks else r"\(0, 0\)"
    with pytest.warns(rd.MissingChunkWarning, match=f"lacks 1 chunk .*{label}.*fill value 7"):
        rd.Ridge().fit(path, y)
    with pytest.raises(rd.StoreError, match=f"Chunk {label} of .* is missing"):
        rd.Ridge().fit(rd.open_array(path, missing_chunks="raise"), y)
    np.testing.assert_array_equal(rd.open_array(path, missing_chunks="fill"), x)


def test_a_corrupt_chunk_is_named(problem, tmp_path, no_pauses):
    path = hdf5(tmp_path / "x.h5", problem[0], chunks=(10, 4), compression="gzip")
    with h5py.File(tmp_path / "x.h5", "r+") as file:
        file["group/X"].id.write_direct_chunk((20, 4), b"not gzip")
    with pytest.raises(rd.StoreError, match=r"Cannot read chunk \(2, 1\) of"):
        rd.Ridge().fit(path, problem[1])


@pytest.mark.parametrize("kind", ["npy", "HDF5"])
def test_a_file_that_is_cut_short_replaced_or_gone(kind, problem, tmp_path, no_pauses):
    x, file = rd.open_array(path := WRITERS[kind](tmp_path, problem[0])), next(tmp_path.iterdir())
    file.write_bytes(file.read_bytes()[:-900])
    for source in (x, path):
        with pytest.raises(rd.StoreError, match=r"cut short|truncated"):
            rd.Ridge().fit(source, problem[1])
    WRITERS[kind](tmp_path, problem[0].T)
    with pytest.raises(rd.StoreError, match="has changed"):
        rd.Ridge().fit(x, problem[1])
    file.unlink()
    with pytest.raises(rd.StoreError, match="every worker needs the store"):
        rd.Ridge().fit(x, problem[1])


@pytest.mark.mostly_slow(quick=1)
@pytest.mark.parametrize("route", fields.ENGINES)
def test_a_netcdf_file_that_was_rewritten_with_another_type(route, tmp_path):
    grid = fields.field().astype("f4")
    x = rd.open_array(path := fields.given(route, grid, tmp_path))
    shutil.move(fields.given(route, grid.astype("i4"), tmp_path).removesuffix("/sst"), path.removesuffix("/sst"))
    with pytest.raises(rd.StoreError, match="has changed"):
        x.compute()


def test_files_that_cannot_be_used_say_why(tmp_path):
    hdf5(tmp_path / "x.h5", np.eye(2))
    np.savez(tmp_path / "x.npz", X=np.eye(2))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout((2, 2), "f8")
        layout[:] = h5py.VirtualSource("lost.h5", "X", (2, 2))
        file.create_virtual_dataset("X", layout)
    savemat(tmp_path / "old.mat", {"X": np.eye(2)})
    netcdf = fields.given("netCDF 3", fields.field(), tmp_path)
    for source, message in [
        (npy(tmp_path / "objects.npy", np.array([[1, None]])), "pickled objects"),
        (npy(tmp_path / "scalar.npy", np.array(1.0)), "one or two dimensions"),
        (npy(tmp_path / "x.npy", np.eye(2)) / "X", "a single array"),
        (tmp_path / "x.npz", "numpy.save"),
        (shutil.copy(tmp_path / "x.npz", tmp_path / "x.pt"), "is a PyTorch file"),
        (tmp_path / "old.mat/X", "Save it with -v7.3"),
        (tmp_path / "x.h5", r"is a group.*x\.h5/group/X"),
        (tmp_path / "x.h5/group/y", "There is no group/y.*group/X"),
        (tmp_path / "virtual.h5/X", "virtual dataset"),
        (netcdf.removesuffix("/sst"), "is a group.*: sst"),
        (netcdf + "x", "There is no sstx.*: sst"),
    ]:
        with pytest.raises(rd.RidgeDaskError, match=message):
            rd.open_array(source)


def test_without_h5py_the_message_gives_the_command(tmp_path, monkeypatch):
    path = hdf5(tmp_path / "x.h5", np.eye(2))
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(rd.MissingExtraError, match=r'pip install "\.\[hdf5\]"'):
        rd.open_array(path)


# In a process of its own, since resident memory also counts other tests' threads and the heaps that they left.
RESIDENT = """
import pathlib, sys, numpy as np, ridgedask as rd

def resident(field):
    return 1024 * int(pathlib.Path("/proc/self/status").read_text().partition(field)[2].split()[0])

for shape in [(160_000, 50), (100, 80_000)]:
    x, y, model = np.random.default_rng(0).random(shape), np.arange(shape[0]) % 7, rd.Ridge(memory_limit=2**24)
    np.save(sys.argv[1], x)
    expected = model.fit(x, y).coef_  # BLAS takes its own buffers on first use.
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the present size.
    before = resident("VmRSS:")
    model.fit(sys.argv[1], y)
    print(resident("VmHWM:") - before, np.linalg.norm(model.coef_ - expected) / np.linalg.norm(expected))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_pages_do_not_stay_resident(tmp_path):
    """Each file is nearly four times the limit."""
    shown = subprocess.check_output([sys.executable, "-c", RESIDENT, tmp_path / "x.npy"], text=True)
    peaks, errors = np.loadtxt(shown.splitlines()).T
    assert len(peaks) == 2 and peaks.max() <= 2**24 and errors.max() <= 1e-8, shown
