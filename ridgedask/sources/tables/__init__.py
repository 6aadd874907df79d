"""CSV, Parquet and DataFrames as sources."""
