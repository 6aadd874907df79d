"""Sources made of other sources, at no cost until they are read."""
