"""Statistics that merge exactly across shards."""
