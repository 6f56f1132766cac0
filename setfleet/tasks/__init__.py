"""Simulated robots, each with the scripted expert that can do its task."""
