"""Teachers: who takes over, when, and how accurately."""
