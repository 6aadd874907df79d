"""The recipes: data and a schedule in, a model and its diagnostics out."""
