"""The linear recipes for a matrix that is kept as tiles."""
