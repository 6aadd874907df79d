"""The public data sets in ../shared/data. A test that needs one is skipped where it is absent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def shared_path(name):
    if not (DATA / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return DATA / name


def diamonds():
    table = pd.read_csv(shared_path("diamonds/diamonds.csv")).select_dtypes("number")
    return table.drop(columns="price").to_numpy(), table["price"].to_numpy()


def bike():
    table, targets = pd.read_csv(shared_path("bike/hour.csv")), ["casual", "registered", "cnt"]
    return table.select_dtypes("number").drop(columns=targets).to_numpy(), table[targets].to_numpy()


def wheat():
    with np.load(shared_path("wheat/wheat.npz")) as data:
        return data["X"], data["Y"]


def gasoline():
    with np.load(shared_path("gasoline/gasoline.npz")) as data:
        return data["X"], data["y"]
