"""Data sets: reading, checking, splitting and versioning them."""
