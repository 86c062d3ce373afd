"""The sink service's HTTP API: publishing, and the calls that show and recover a sink."""
