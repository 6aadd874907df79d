"""Held-out errors for a whole grid of alphas, each with a bound on its own rounding."""
