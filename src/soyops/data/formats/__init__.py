"""Readers and writers of other tools' label formats."""
