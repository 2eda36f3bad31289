"""Record readers and writers for any codec: the queue, the worker thread and the sinks."""
