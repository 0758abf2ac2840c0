"""Trains a dense proposer and a head on the feature maps of a frozen backbone."""
