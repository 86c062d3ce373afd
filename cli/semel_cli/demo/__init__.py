"""`semel demo`: a narrated run of the real services against a small shop."""
