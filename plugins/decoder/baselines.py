"""The baseline decoders that the graphical model is compared with."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from avflow import Decoding, Features, Labels, Many, node

from ..common.frames import resample_features
from ..common.hmm_decoding import MAX_DURATION_SECONDS, SILENCE, decode_emissions, gather_emissions
from ..common.hmm_training import (
    ANY_SENTENCE,
    MAX_TRAINING_FRAMES,
    GaussianWords,
    train_word_models,
)
from ..common.training import sample_utterance_indices

ACOUSTIC_SCALE = 0.2


@node(stage="decoder", context=0)
def frames(scores: Features) -> Decoding:
    """Take each frame's best label from `scores` (time, labels), with no sequence model."""
    frame_labels = [scores.names[index] for index in scores.values.argmax(axis=1)]
    return Decoding(Labels.from_frames(frame_labels, scores.rate, scores.start), scores)


def _compute_observations(scores: Features) -> Features:
    """Return the logarithms of the posteriors `scores`, at 100 frames a second."""
    log_posteriors = np.log(scores.values + 1e-3).astype(np.float32)
    return resample_features(scores.with_values(log_posteriors))


@node(stage="decoder", longest=MAX_DURATION_SECONDS)
@dataclass(frozen=True)
class hmm:
    """Decode with the viseme paper's baseline, a GMM-HMM on the log posteriors."""

    models: GaussianWords
    silence: str | None = "S"
    """The training labels' name for silence, if it is not `sil`."""

    @classmethod
    def fit(
        cls,
        scores: Many[Features],
        labels: Many[Labels],
        *,
        rng: np.random.Generator,
        states: Annotated[int, Ge(1)] = 3,
        components: Annotated[int, Ge(1)] = 4,
    ) -> hmm:
        """Train an HMM for each viseme, on up to 150,000 video frames.

        Args:
            scores: Each utterance's viseme posteriors (time, labels).
            labels: Each utterance's reference visemes.
            states: The state count of each viseme. A state lasts at least 10 ms.
            components: The maximum number of Gaussians in a state's mixture.
        """
        # Resampling from 25 to 100 frames a second multiplies the frame count by four.
        indices = list(sample_utterance_indices(rng, scores, MAX_TRAINING_FRAMES // 4))
        observations = [_compute_observations(scores[index]) for index in indices]
        references = [labels[index] for index in indices]
        class_names = {segment.label for reference in references for segment in reference}
        silence = references[0].silence or Labels.infer_silence(class_names)
        references = [replace(reference, silence=silence) for reference in references]

        visemes = sorted({viseme for reference in references for viseme in reference.spoken})
        utterances = list(zip(observations, references, strict=True))
        topology, gaussians = train_word_models(
            utterances, dict.fromkeys(visemes, states), ANY_SENTENCE, components, iteration_count=2
        )
        return cls(GaussianWords(topology, gaussians), silence)

    def __call__(self, scores: Features) -> Decoding:
        state_scores = self.models(_compute_observations(scores))
        network = self.models.topology.network()
        emissions = ACOUSTIC_SCALE * gather_emissions(self.models.topology, network, state_scores)
        segments = []
        for segment in decode_emissions(network, emissions, state_scores):
            if segment.label == SILENCE and self.silence:
                segment = segment._replace(label=self.silence)
            segments.append(segment)
        return Decoding(Labels(segments, self.silence).merged(), scores)
