"""Outlines from clicks and boxes, by SAM 2.1. Only `network` needs the `sam` extra."""
