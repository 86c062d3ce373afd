"""All three services in one process, for `semel dev` and `semel demo`."""
