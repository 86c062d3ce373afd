"""Leasing messages, sending them to receivers, and deciding when to try again."""
