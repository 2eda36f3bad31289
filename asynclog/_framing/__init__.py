"""Records to bytes and back, with no threads and no event loop."""
