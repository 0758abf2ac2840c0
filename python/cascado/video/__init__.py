"""Decodes and encodes video files and camera streams with PyAV."""
