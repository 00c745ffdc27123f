"""ML computation graphs as a Parquet lake."""
