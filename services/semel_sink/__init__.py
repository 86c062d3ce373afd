"""The service that delivers POSTs at least once."""
