"""The coordinator of a run, and the stages that it drives."""
