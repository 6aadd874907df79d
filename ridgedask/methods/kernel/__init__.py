"""Kernel ridge: the exact fit, and the Nystrom approximation."""
