"""Statistics of many measurements."""
