"""The sidecar that enforces Idempotency-Key."""
