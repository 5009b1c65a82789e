"""Scoring detections, and the gate that judges the scores."""
