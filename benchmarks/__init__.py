"""Measurements and drills that are too long for the test suite."""
