"""The store's operations, and the client that sends them in batches."""
