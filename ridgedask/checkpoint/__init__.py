"""Keep the results of passes in a checkpoint, and take them up again."""
