"""Conjugate gradients: what a pass does with its slabs, the system that the passes stand for, and its solution."""
