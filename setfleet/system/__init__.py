"""Configuration, the run folder, and the wiring of the components into a run."""
