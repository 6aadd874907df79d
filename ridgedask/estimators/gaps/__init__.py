"""Fits, searches and scores under `missing`, as those of data with no gaps."""
