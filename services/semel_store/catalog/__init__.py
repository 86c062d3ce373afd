"""Catalogs: the ids that each sink has seen within its deduplication window."""
