"""A run's settings: presets, files and flags, and what to say when they are wrong."""
