"""A point that must find its way between walls."""
