"""The one place that talks to Redis."""
