"""Put a tutorial's files in the current folder.

Public data is copied from ../shared/data, beside the clone, if it is there. Otherwise a seeded stand-in is
generated, with the same file names and the columns that the tutorial uses.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import zarr
from scipy.ndimage import gaussian_filter

PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "data"


def mice(random: np.random.Generator) -> None:
    """Related mice in PLINK files, and a trait with one large effect and many small ones."""
    import pandas as pd

    count, chromosomes, markers = 1200, 20, 100
    # Each chromosome of a mouse is pieced together from eight founders, so neighbouring markers are correlated.
    founders = random.integers(0, 2, (chromosomes * markers, 8))
    descent = np.repeat(random.integers(0, 8, (chromosomes * 4, 2 * count)), markers // 4, axis=0)
    copies = np.take_along_axis(founders, descent, axis=1).reshape(-1, count, 2).sum(axis=2)
    effects = random.normal(0, 0.008, len(copies))
    effects[90] = 0.2
    is_male = random.random(count) < 0.5
    genetic = effects @ copies
    hdl = 1.4 + 0.5 * is_male + genetic - genetic.mean() + random.normal(0, 0.25, count)
    hdl[random.random(count) < 0.1] = np.nan

    # A .bed packs four mice into a byte. The codes 3, 2 and 0 stand for none, one and two copies of A1.
    codes = np.array([3, 2, 0])[copies].reshape(len(copies), -1, 4)
    Path("mice.bed").write_bytes(b"\x6c\x1b\x01" + (codes << [0, 2, 4, 6]).sum(axis=2).astype("u1").tobytes())
    variants = (f"{each // markers + 1} snp{each} 0 {each % markers * 10**6 + 1} A G\n" for each in range(len(copies)))
    Path("mice.bim").write_text("".join(variants))
    names = [f"M{each:04}" for each in range(count)]
    Path("mice.fam").write_text("".join(f"{name} {name} 0 0 0 -9\n" for name in names))
    table = {"SUBJECT.NAME": names, "GENDER": np.where(is_male, "M", "F"), "Biochem.HDL": hdl.round(2)}
    table["Obesity.Date.Year"] = random.choice([2003, 2004], count, p=[0.65, 0.35])
    pd.DataFrame(table).to_csv("mice_pheno.csv", index=False, na_rep="NA")


def geo(random: np.random.Generator) -> None:
    """Winter maps of sea temperature and of the 500 hPa height, which one oscillation links."""
    import xarray as xr

    oscillation = random.standard_normal(65)

    def field(winters: int, day: int, latitude: np.ndarray, longitude: np.ndarray, centre: tuple) -> xr.DataArray:
        time = [np.datetime64(f"{year}-01-{day}", "ns") for year in range(2013 - winters, 2013)]
        noise = gaussian_filter(random.standard_normal((winters, len(latitude), len(longitude))), (0, 3, 3))
        pattern = np.exp(-(((latitude[:, None] - centre[0]) / 15) ** 2) - ((longitude - centre[1]) / 50) ** 2)
        values = oscillation[-winters:, None, None] * pattern + 0.4 * noise / noise.std()
        return xr.DataArray(values, {"time": time, "latitude": latitude, "longitude": longitude})

    sst = field(50, 15, np.arange(-22.5, 65, 5), np.arange(117.5, 265, 5), (0, 220))
    sst.where((sst.latitude < 30) | (sst.longitude < 240)).rename("sst").to_netcdf("sst_ndjfm_anom.nc")
    height = 30 * field(65, 16, np.arange(20, 91, 2.5), np.arange(-80, 41, 2.5), (30, -50))
    height += 6100 - 12 * height.latitude
    height.expand_dims(pressure=[500.0], axis=1).rename("z").to_netcdf("hgt_djf.nc")


def scans(random: np.random.Generator) -> None:
    """Six runs of a slice of 24 x 24 voxels. One patch follows the words of a film, and another its motion."""
    runs, length, side = 6, 200, 24
    row, column = np.indices((side, side)).reshape(2, -1)
    responses = random.standard_normal((runs, length, side * side))
    for name, width, (top, left) in (("words", 10, (8, 7)), ("motion", 30, (15, 16))):
        features = random.standard_normal((runs, length, width))
        patch = np.exp(-((row - top) ** 2 + (column - left) ** 2) / 40)
        drive = features @ (random.standard_normal((width, side * side)) * patch / np.sqrt(width))
        for lag, strength in ((1, 0.4), (2, 1.0), (3, 0.6)):
            responses[:, lag:] += strength * drive[:, :-lag]
        np.save(f"{name}.npy", features.reshape(runs * length, width))
    np.save("bold.npy", responses.reshape(runs * length, -1).astype("f4"))
    np.save("runs.npy", np.repeat(np.arange(runs), length))


def photos(random: np.random.Generator) -> None:
    """Embeddings of photos in Parquet files, and the species of most of them, in another order, in a CSV file."""
    import pandas as pd

    count, width, genera, siblings = 12_000, 128, 20, 5
    # The species of a genus look alike, so the right one is often a runner-up.
    centres = np.repeat(random.normal(0, 0.25, (genera, width)), siblings, axis=0)
    centres += random.normal(0, 0.16, centres.shape)
    species = random.integers(len(centres), size=count)
    embeddings = (centres[species] + random.standard_normal((count, width))).astype("f4")
    table = pd.DataFrame({"photo": [f"IMG_{each:05}" for each in range(count)], "embedding": list(embeddings)})
    Path("embeddings").mkdir()
    for number, start in enumerate(range(0, count, 3000)):
        table[start : start + 3000].to_parquet(f"embeddings/part-{number}.parquet", index=False)
    labels = table[["photo"]].assign(species=[f"bird_{each:02}" for each in species])
    labels["split"] = random.choice(["train", "test"], count, p=[0.8, 0.2])
    labels.sample(10_000, random_state=0).to_csv("labels.csv", index=False)


def readings(random: np.random.Generator) -> None:
    """A zarr store that is written a chunk at a time, and so is never in memory."""
    chunks, rows, width = 128, 8192, 256
    store = zarr.open_group("readings.zarr")
    X = store.create_array("X", shape=(chunks * rows, width), chunks=(rows, width), dtype="f4", compressors=None)
    truth, y = random.normal(0, 0.2, width), random.standard_normal(chunks * rows)
    for start in range(0, chunks * rows, rows):
        X[start : start + rows] = block = random.random((rows, width), dtype="f4")
        y[start : start + rows] += block @ truth
    store.create_array("y", data=y, chunks=(16 * rows,))


FILES = {
    mice: ["mice.bed", "mice.bim", "mice.fam", "mice_pheno.csv"],
    scans: ["bold.npy", "words.npy", "motion.npy", "runs.npy"],
    geo: ["sst_ndjfm_anom.nc", "hgt_djf.nc"],
    photos: ["embeddings", "labels.csv"],
    readings: ["readings.zarr"],
}

if __name__ == "__main__":
    generators = {each.__name__: each for each in FILES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=generators)
    name = parser.parse_args().name
    files = FILES[generators[name]]
    if present := [each for each in files if Path(each).exists()]:
        parser.exit(1, f"Nothing was written, because this folder already has {', '.join(present)}.\n")
    if (PUBLIC / name).is_dir():
        for each in files:
            shutil.copyfile(PUBLIC / name / each, each)
        print(f"Copied {', '.join(files)} from the public data in {PUBLIC / name}.")
    else:
        generators[name](np.random.default_rng(0))
        print(f"Generated {', '.join(files)}. This data is made up.")
