"""The mathematics, on NumPy arrays. Nothing here knows of Dask or of file formats."""
