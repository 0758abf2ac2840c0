"""Trains the parts of a model that propose boxes."""
