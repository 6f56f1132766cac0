"""Recorded data: the `data` commands, and the sources of a run."""
