"""The command line. Commands import their libraries when called, so that it starts quickly."""
