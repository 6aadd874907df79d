"""Shapes and a budget in, a schedule out. Arithmetic only: nothing here reads data."""
