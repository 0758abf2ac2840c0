"""Trains the parts of a model that adjust and rescore proposed boxes."""
