"""The lake on disk, and the machinery that builds and publishes any stage."""
