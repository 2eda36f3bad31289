"""From a user's value to a summary, one module for each kind. No I/O and no threads."""
