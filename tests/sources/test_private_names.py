"""zarr's and Dask's private names are each used in one module, and these tests say which has moved in a new release."""

import ast
import pkgutil
from importlib.metadata import version
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr

PACKAGE = Path(__file__).parents[2] / "ridgedask"
PRIVATE = {
    "zarr": [
        "zarr.codecs._v2:V2Codec",
        "zarr.codecs:ZstdCodec._decode_single",
        "zarr.core.array_spec:ArrayConfig.from_dict",
        "zarr.core.array_spec:ArraySpec",
        "zarr.core.buffer:Buffer",
        "zarr.core.buffer:default_buffer_prototype",
        "zarr.core.sync:_get_loop",
        "zarr.core.sync:sync",
        "zarr.storage:LocalStore._ensure_open",
    ],
    "dask": [
        "dask._task_spec:convert_legacy_graph",
        "dask.blockwise:Blockwise",
        "dask.dataframe:DataFrame.expr",
        "dask.highlevelgraph:MaterializedLayer",
        "dask.task_spec:Task._data_producer",
    ],
}
# Attributes of instances. A `_store` of `self`, or of a copy of it, is our own.
ATTRIBUTES = {"zarr": {"_decode_single", "_ensure_open", "_store"}, "dask": {"_meta", "layers", "expr"}}


def moved(library, name):
    return f"{library} {version(library)} no longer has {name}. Update ridgedask/sources/{library}/internals.py."


@pytest.mark.parametrize(("library", "name"), [(library, name) for library in PRIVATE for name in PRIVATE[library]])
def test_a_private_name_is_where_we_expect_it(library, name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(moved(library, name), pytrace=False)


def test_objects_have_the_private_attributes_and_layers_that_we_expect():
    assert hasattr(zarr.storage.WrapperStore(zarr.storage.MemoryStore()), "_store"), moved(
        "zarr", "WrapperStore._store"
    )
    x = da.from_zarr(zarr.ones((4, 4), chunks=2))
    assert isinstance(getattr(x, "_meta", None), np.ndarray), moved("dask", "Array._meta")
    assert f"original-{x.name}" in getattr(x.dask, "layers", ()), moved("dask", "the layer original-NAME")
    steps = {"from-zarr": x, "getitem": x[1:], "transpose": x.T, "rechunk": x.rechunk(4), "reshape": x.reshape(16)}
    steps |= {"concatenate": da.concatenate([x, x]), "stack": da.stack([x, x]), "astype": x.astype("f2")}
    for prefix, array in steps.items():
        assert array.name.startswith(f"{prefix}-"), moved("dask", f"layers named {prefix}-...")


def uses(tree, library):
    """The private names of a library in a module's code."""
    listed = {name.replace(":", ".") for name in PRIVATE[library]}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for path in (f"{getattr(node, 'module', None) or ''}.{each.name}".lstrip(".") for each in node.names):
                is_private = "._" in path or path.startswith("zarr.core") or path in listed
                if path.startswith(f"{library}.") and is_private:
                    yield path
        elif isinstance(node, ast.Attribute) and node.attr in ATTRIBUTES[library]:
            if ast.unparse(node.value) not in ("self", "own"):
                yield node.attr
        elif isinstance(node, ast.Constant) and node.value in ATTRIBUTES[library] - {"layers", "_store"}:
            yield node.value


def test_only_one_module_uses_the_private_names_of_each_library():
    trees = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}
    for library in PRIVATE:
        found = {path: names for path, tree in trees.items() if (names := {*uses(tree, library)})}
        assert [*found] == [f"sources/{library}/internals.py"], found
