"""Drives Semel through injected faults, records what happened, and checks it. See docs/faults.md."""
