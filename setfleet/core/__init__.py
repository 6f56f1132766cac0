"""Types and state machines that every component shares. Needs only NumPy and msgpack."""
