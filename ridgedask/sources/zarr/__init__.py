"""zarr stores, read chunk by chunk with checks."""
