"""What crosses between the pool and a shard."""
