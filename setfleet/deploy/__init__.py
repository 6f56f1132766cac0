"""Real robots and the people who teach them: the robot's client, the gateway, and the console."""
