"""Data with gaps as data with none, for any other method."""
