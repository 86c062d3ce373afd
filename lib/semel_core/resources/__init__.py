"""The IdempotencyPolicy and HttpSink resources: one definition for validation, config files and CRDs."""
