"""What at least two of Semel's components need."""
