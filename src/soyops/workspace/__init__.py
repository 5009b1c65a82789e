"""A workspace's settings, and the services that they name."""
