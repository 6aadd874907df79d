"""Arrays of any rank, in files or with named dimensions, as samples x features."""
