"""Symmetric matrices as lower-triangle tiles: where they live, their products and their Cholesky factors."""
