"""Where reviews, checkpoints and locks live: a folder, or S3."""
