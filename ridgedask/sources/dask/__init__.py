"""Dask arrays, graphs and clients, as the sources meet them."""
