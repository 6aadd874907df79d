import os

# Tests run side by side, and an idle BLAS thread would spin on the other's core. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
