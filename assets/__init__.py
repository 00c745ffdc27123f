"""Dagster assets: each calls the library and reports what happened."""
