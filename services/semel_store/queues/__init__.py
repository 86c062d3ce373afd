"""Message queues: one for each sink."""
