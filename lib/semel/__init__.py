"""Semel makes HTTP side effects safe to retry."""
