"""The labels of both axes of a source, sample IDs and feature names, and how two sets of them pair."""
