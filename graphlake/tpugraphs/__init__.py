"""The TpuGraphs format: reading, validating and writing its files, and what its opcodes mean."""
