"""A table with every kind of column, and its matrix by pandas' own encoding."""

import numpy as np
import pandas as pd

LEVELS = {"city": ["Lima", "Oslo", "Århus"], "grade": ["a", "b"]}


def houses(rows=60, seed=0):
    """Århus is in the last rows only, so that the first partition lacks it."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.uniform(20, 200, rows).round(2),
            "city": [*random.choice(["Oslo", "Lima"], rows - 4), *["Århus"] * 4],
            "rooms": random.integers(1, 7, rows),
            "photo": list(random.standard_normal((rows, 3))),
            "lift": random.random(rows) < 0.5,
            "grade": random.choice(LEVELS["grade"], rows),
        }
    )
    return frame.assign(price=(matrix(frame) @ random.standard_normal(11) + random.standard_normal(rows)).round(3))


def matrix(frame, target="price", levels=LEVELS):
    blocks = []
    for name, column in frame.drop(columns=target, errors="ignore").items():
        if name in levels:
            block = pd.get_dummies(pd.Categorical(column).set_categories(levels[name])).to_numpy(float)
            blocks.append(np.where(column.isna().to_numpy()[:, None], np.nan, block))
        elif name == "photo":
            blocks.append(np.array([np.full(3, np.nan) if each is None else each for each in column]))
        else:
            blocks.append(column.to_numpy(float, na_value=np.nan)[:, None])
    return np.hstack(blocks)


def to_csv(frame, path, **options):
    if "photo" in frame:
        frame = frame.assign(
            photo=[None if each is None else str(np.asarray(each).tolist()) for each in frame["photo"]]
        )
    frame.to_csv(path, index=False, **options)
    return path


def _to_folder(frame, folder):
    folder.mkdir()
    for number, start in enumerate(range(0, len(frame), 5)):
        frame[start : start + 5].to_parquet(folder / f"part.{number}.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def _to_dask(frame):
    import dask
    import dask.dataframe as dd

    # Dask would otherwise turn the lists into text.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=3)


FORMS = ("csv", "parquet", "folder", "pandas", "dask")


def saved_as(form, frame, folder, name="table"):
    if form == "csv":
        return to_csv(frame, folder / f"{name}.csv")
    if form == "parquet":
        frame.to_parquet(folder / f"{name}.parquet", row_group_size=17)
        return folder / f"{name}.parquet"
    return {"folder": lambda: _to_folder(frame, folder / name), "dask": lambda: _to_dask(frame)}.get(form, frame.copy)()
