"""Blocking I/O on the calling thread."""
