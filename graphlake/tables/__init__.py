"""One declaration per table. Schemas, checks and docs derive from these."""
