"""From a classifier's decision values (m, t) to labels."""

import numpy as np

from ridgedask.model import Array


def decided(classes: Array, is_multilabel: bool, values: Array) -> Array:
    if is_multilabel:
        return (values > 0).astype(np.int64)
    return classes[(values[:, 0] > 0).astype(np.intp) if values.shape[1] == 1 else values.argmax(axis=1)]


def decided_or_blank(classes: Array, is_multilabel: bool, values: Array) -> Array:
    """A row that has no decision gets NaN, or empty text, since files cannot hold NaN among text."""
    labels, is_text = decided(classes, is_multilabel, values), classes.dtype.kind == "U"
    labels = labels if is_text else labels.astype(np.float64)
    labels[np.isnan(values).any(axis=1)] = "" if is_text else np.nan
    return labels
