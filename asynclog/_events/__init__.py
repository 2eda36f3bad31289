"""Event files: their writers, readers and names."""
