"""The saved example of a model that was fitted on a table: `Ridge().fit(*open_table(TABLE, target="y"))`."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import linear_model

import ridgedask as rd

VALUES = np.cos(np.arange(1, 13)[:, None] ** 2 * np.arange(1, 5))
TABLE = pd.DataFrame(
    {
        "size": VALUES[:, 0],
        "animal": ["ant", "bée", "cat"] * 4,
        "picture": list(VALUES[:, 1:3]),
        "tame": VALUES[:, 1] > 0,
        "y": VALUES[:, 3],
    }
)


def test_a_saved_table_model_opens_whole():
    loaded = rd.load(Path(__file__).parent / "saved" / "version-1" / "ridge-table")
    x = np.column_stack([VALUES[:, 0], np.tile(np.eye(3), (4, 1)), VALUES[:, 1:3], VALUES[:, 1] > 0])
    peer = linear_model.Ridge().fit(x, TABLE["y"])
    np.testing.assert_allclose(loaded.predict(TABLE.iloc[1:3, ::-1]), peer.predict(x[1:3]), rtol=1e-10)
    assert loaded.feature_names_in_.tolist() == ["size", "animal", "picture", "tame"]
    assert loaded.report_.categories == {"animal": ["ant", "bée", "cat"]}
