"""The Dagster code location, and ways to run it."""
