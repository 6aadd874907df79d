"""Plain records and predictions on disk: versioned, checksummed and atomic."""
