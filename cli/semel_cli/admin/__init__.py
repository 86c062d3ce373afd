"""What `semel sinks`, `semel keys` and `semel usage` do and say."""
