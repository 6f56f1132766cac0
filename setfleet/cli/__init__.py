"""The `setfleet` command: thin wrappers over the Python API."""
