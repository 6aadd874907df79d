"""From `cv` and `groups` to splits, checked before X is read."""
