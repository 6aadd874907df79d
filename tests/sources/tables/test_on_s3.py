"""Tables and outputs on a server that speaks the S3 protocol."""

import io

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import ridgedask as rd
from tests.support.checks import assert_exact
from tests.support.command import attempt, run
from tests.support.s3 import ENVIRONMENT, SECRET, serving_s3
from tests.support.tables import houses, matrix

FRAME = houses()
X, Y = matrix(FRAME), FRAME["price"].to_numpy()


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, serving_s3() as (options, gate):
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        files = fsspec.filesystem("s3", **options)
        files.mkdir("tables")
        files.pipe({f"tables/set/{first}.parquet": FRAME[first : first + 30].to_parquet() for first in (0, 30)})
        yield options, gate, files


def test_the_tasks_read_a_folder_and_a_denied_file_is_an_error(server, client):
    options, gate, _ = server
    x, y = rd.open_table("s3://tables/set", target="price", storage_options=options)
    assert_exact(rd.Ridge().fit(x, y), X, Y)
    gate.denied.add("30.parquet")
    try:
        with pytest.raises(rd.StoreError, match=r"Cannot read s3://tables/set/30\.parquet") as refused:
            rd.Ridge().fit(x, y)
    finally:
        gate.denied.clear()
    assert SECRET not in str(refused.value)


@pytest.mark.slow
def test_predictions_go_to_the_store_whole_or_not_at_all(server, tmp_path):
    options, gate, files = server
    (model := rd.Ridge().fit(*rd.open_table(FRAME, target="price"))).save(tmp_path / "m")
    flags = [f"--storage-option={key}={value}" for key, value in options.items()]
    command = "predict", tmp_path / "m", "s3://tables/set", *flags, "-o"
    gate.denied.add("p.zarr/c/0")
    try:
        assert attempt(*command, "s3://tables/out/p.zarr").error.startswith("error: Cannot write")
    finally:
        gate.denied.clear()
    files.invalidate_cache()
    assert not files.find("tables/out")
    run(*command, "s3://tables/out/p.zarr"), run(*command, "s3://tables/out/p.parquet")
    np.testing.assert_allclose(zarr.open_array("s3://tables/out/p.zarr", storage_options=options), model.predict(X))
    written = pd.read_parquet(io.BytesIO(files.cat_file("tables/out/p.parquet")))
    np.testing.assert_allclose(written["predicted_price"], model.predict(X))
