"""Self-contained HTML reports and drawn photos."""
