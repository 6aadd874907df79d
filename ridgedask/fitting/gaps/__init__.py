"""Data with gaps as data with none."""
