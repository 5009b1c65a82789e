"""Data versions. No other package uses DVC."""
