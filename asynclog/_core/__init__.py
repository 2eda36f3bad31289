"""The threaded write core and its sinks. It knows records, and nothing of events.

Start with `core`, which has the state table. docs/architecture.md has the map.
"""
