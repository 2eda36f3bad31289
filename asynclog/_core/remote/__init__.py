"""Logging to a URL: the local spool, and its uploader."""
