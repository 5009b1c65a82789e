"""A network as a plain file for another runtime, with its description and an example."""
