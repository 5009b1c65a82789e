"""Running a bundle. Nothing here imports torch."""
