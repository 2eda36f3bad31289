"""The write core. It stores records in order, and knows nothing of events.

A caller's `handle` puts records in a `queue`. A `worker` thread runs the `store`, which encodes
them and writes them to a `sink`. While the store is idle, small records skip it: the `appender`
writes them to the sink's file. docs/architecture.md has the map.
"""
