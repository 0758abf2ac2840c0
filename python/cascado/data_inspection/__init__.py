"""Describes a data set as training will see it: `cascado inspect DATA`."""
