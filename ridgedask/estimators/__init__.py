"""The public objects, and the only importer of scikit-learn."""
