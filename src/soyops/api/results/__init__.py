"""What a workspace's methods return. Each result is also what its command prints, as text or as JSON."""
