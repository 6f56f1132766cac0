"""The robosuite tasks: one or two Panda arms and an object."""
