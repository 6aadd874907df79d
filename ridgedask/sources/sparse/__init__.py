"""Sparse matrices as sources."""
