"""Finding source files, and deciding what they mean for the lake."""
