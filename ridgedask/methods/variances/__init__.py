"""The primal and the dual with variance components: alpha is chosen between a fit's first pass and its solve."""
