"""The workers of a distributed Client, any of which may be lost."""
