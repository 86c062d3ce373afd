"""What fills Redis, by shard and resource."""
