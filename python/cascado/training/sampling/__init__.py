"""Samples positive and negative training windows from images."""
