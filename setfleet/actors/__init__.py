"""The loops that drive robots, for teaching and for evaluation."""
