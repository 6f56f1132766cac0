"""Tries a finished policy, a task or a teacher in the simulator."""
