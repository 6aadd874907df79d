"""Any input as aligned, checked blocks. The only reader of input formats."""
