"""Writes a model's detections as a data set, or adds them to a copy of one: `cascado label`."""
