"""The learners, and the sources of their weak learners.

`cascado.train(learner=...)` fits a cascade's nodes with a learner, and the scikit-learn classifiers
run the same learners on a table.
"""

from cascado.families import Effort
from cascado.learners.adaboost import AdaBoost, AsymBoost, CostSensitiveAdaBoost
from cascado.learners.discriminant import FisherBoost, LACBoost, Reweighted
from cascado.learners.ensemble import Ensemble, Learner
from cascado.learners.lda_source import LdaSource
from cascado.learners.logitboost import LogitBoost
from cascado.learners.pauc import PAUCEns
from cascado.learners.protocols import Source, Stump
from cascado.learners.selection import FFS, SAFS, RandomSelection
from cascado.learners.sources import TableSource, WindowSource

__all__ = [
    "FFS",
    "SAFS",
    "AdaBoost",
    "AsymBoost",
    "CostSensitiveAdaBoost",
    "Effort",
    "Ensemble",
    "FisherBoost",
    "LACBoost",
    "LdaSource",
    "Learner",
    "LogitBoost",
    "PAUCEns",
    "RandomSelection",
    "Reweighted",
    "Source",
    "Stump",
    "TableSource",
    "WindowSource",
]
