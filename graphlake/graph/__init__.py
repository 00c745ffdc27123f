"""Algorithms on arrays. Nothing here knows a file format or does I/O."""
