"""The recipes of kernel ridge: exact, cross-validated, and Nystrom."""
