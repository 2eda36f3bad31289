"""The callers' values as arrays, pixels, cells and messages."""
