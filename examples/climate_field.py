"""Predict a rainfall map from a map of sea temperature, and find the patch of sea that drives it."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr

import ridgedask as rd

random = np.random.default_rng(0)
grid = {
    "time": xr.date_range("1901", periods=1200, freq="MS"),
    "lat": np.arange(-25, 30, 5),
    "lon": np.arange(150, 270, 5),
}
sst = xr.DataArray(random.standard_normal([len(each) for each in grid.values()]), grid, name="sst")
sst = sst.where((sst.lon < 240) | (sst.lat < 10))  # Land is NaN.
driver = (sst * np.exp(-((sst.lat / 8) ** 2) - ((sst.lon - 200) / 12) ** 2)).sum(["lat", "lon"])
rain = driver * xr.DataArray(random.uniform(0.5, 1.5, (4, 6)), dims=("north", "east"))
rain = (rain + random.standard_normal(rain.shape)).rename("rain")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "sea.nc"
    sst.to_netcdf(path, encoding={"sst": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32768}})
    past, future = slice(0, 1000), slice(1000, None)
    model = rd.RidgeCV(alphas="auto", missing="drop").fit(rd.open_array(path / "sst", rows=past), rain[past])
    forecast = model.predict(rd.open_array(path / "sst", rows=future)).compute()

print(f"A forecast of {dict(forecast.sizes)}, with correlation {xr.corr(forecast, rain[future]):.2f}")
influence = model.coef_xarray().mean(["north", "east"])
peak = influence[influence.argmax(...)]
print(f"The strongest cell is at {peak.lat:d}°N {peak.lon:d}°E, and {influence.isnull().sum():d} cells are land")
