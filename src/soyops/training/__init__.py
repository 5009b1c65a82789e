"""Augmentation, the training loop and export."""
