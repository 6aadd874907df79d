"""Products whose time follows the non-zeros. A sparse tile is float64, with sorted indices and no duplicates."""
