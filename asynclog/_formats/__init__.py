"""Bytes in, bytes out: no files, no threads and no event loop."""
