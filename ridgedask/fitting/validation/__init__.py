"""Choose alpha by cross-validation, and fit it, from the passes of one fit."""
