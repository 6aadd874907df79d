"""Kernel functions, the solves of kernel ridge, and its models."""
