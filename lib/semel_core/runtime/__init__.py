"""What a long-running service is built from: tasks, batches, logs and reloading."""
