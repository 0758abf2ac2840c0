"""Reduces the parts of training whose cost does not decrease with a small data set or schedule."""

from cascado.families import Effort
from cascado.training.defaults import request
from cascado.training.proposers import label_search


def scale_effort(monkeypatch, name, fraction, max_tree_count):
    """Give a cascade `fraction` of the full samples and search at the effort `name`."""
    *_, network_effort = request._EFFORTS[name]
    monkeypatch.setitem(request._EFFORTS, name, (fraction, max_tree_count, network_effort))


def shrink_label_search(monkeypatch):
    """Shrink the trees that estimate the rate of missing labels, which take a second per run."""
    monkeypatch.setattr(label_search, "_WINDOW_COUNT", 400)
    monkeypatch.setattr(label_search, "_TREE_COUNT", 8)
    monkeypatch.setattr(label_search, "_EFFORT", Effort(candidates=64, draws=256))
