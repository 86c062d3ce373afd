"""The store's HTTP API: batches from gateways and sinks, and the public calls on keys."""
