"""Write the fixture of test_pickles.py. Run it with the release whose pickles are to be kept."""

import pickle
from pathlib import Path

import numpy as np

import cascado

features = np.random.default_rng(0).normal(size=(60, 3))
# The greater label is the majority, which later releases reject in `fit` without `pos_label`.
labels = np.where(features.sum(axis=1) > 1, "defect", "good")
features[::7, 1] = np.nan
names = [name for name in cascado.__all__ if name.endswith("Classifier")]
models = [getattr(cascado, name)(4) for name in names] + [
    cascado.PAUCEnsClassifier(4, fpr_range=(0, 0.2), target_fpr=0.1, max_depth=2),
    cascado.AdaBoostClassifier(4, column_groups=[[0, 1], [2]], reweight="fisher"),
]
records = [
    (model.fit(features, labels), repr(model), model.decision_function(features).tolist())
    for model in models
]
output_path = Path(__file__).with_name(f"classifiers-{cascado.__version__}.pickle")
output_path.write_bytes(pickle.dumps((features, labels, records)))
