"""What runs on a robot's own computer. Needs only NumPy, msgpack and websockets."""
