"""KernelRidge and KernelRidgeCV."""
