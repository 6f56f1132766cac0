"""Other people's formats, to and from the log."""
