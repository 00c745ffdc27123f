"""Whole operations on a lake: bringing it up to date, verifying it and exporting it."""
