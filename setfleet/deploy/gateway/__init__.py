"""The server that robots, consoles and inference clients dial."""
