"""A unary scorer made of any scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators
from skops import io

from avflow import Codec, Features, Labels, Many, hookimpl, node

MAX_UTTERANCE_COUNT = 500


@node(stage="unary", context=0)
@dataclass(frozen=True)
class classifier:
    """Classify each frame, and return its label posteriors."""

    pipeline: Pipeline

    @classmethod
    def fit(
        cls,
        features: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        name: str = "LinearDiscriminantAnalysis",
        options: dict[str, Any] | None = None,
    ) -> classifier:
        """name, options: a classifier's class in scikit-learn, and its arguments."""
        classes = dict(all_estimators("classifier"))
        if name not in classes:
            raise ValueError(f"no classifier '{name}'; choose from {', '.join(classes)}")
        estimator = classes[name](**options or {})
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=int(rng.integers(2**31)))
        if not hasattr(estimator, "predict_proba"):
            estimator = CalibratedClassifierCV(estimator, cv=2)
        # `Many` loads each item on access, so sampling keeps memory bounded.
        frames, frame_labels = [], []
        for index in rng.permutation(len(features))[:MAX_UTTERANCE_COUNT].tolist():
            utterance_features = features[index]
            frames.append(utterance_features.values)
            frame_labels.append(labels[index].at(utterance_features.times))
        pipeline = make_pipeline(StandardScaler(), estimator)
        return cls(pipeline.fit(np.concatenate(frames), np.concatenate(frame_labels)))

    def __call__(self, features: Features) -> Features:
        posteriors = self.pipeline.predict_proba(features.values)
        return features.with_values(posteriors, self.pipeline.classes_.tolist())


def _load_pipeline(data: bytes) -> Pipeline:
    type_names = io.get_untrusted_types(data=data)
    return io.loads(data, trusted=[name for name in type_names if name.startswith("sklearn.")])


@hookimpl
def avflow_codecs() -> list[Codec]:
    """avflow stores no pickle. skops keeps an estimator as data, and loads only trusted types."""
    return [Codec(Pipeline, io.dumps, _load_pipeline)]
