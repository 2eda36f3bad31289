"""The event writers, their settings and their files."""
