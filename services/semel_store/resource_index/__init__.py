"""Which policies and sinks have data in Redis."""
