"""A multilayer perceptron classifier, trained with NumPy alone.

scikit-learn's `MLPClassifier` has no dropout. On the lip features of GRID's s1, its held-out frame
accuracy is 57.0% against 58.7% here, and it takes 20% longer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy

from avflow import Array

BATCH_SIZE = 256
LEARNING_RATE = 0.003
WARMUP_STEP_COUNT = 50
WEIGHT_DECAY = 0.1


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Dense layers with ReLU activations between them."""

    layers: list[Array]
    """Each is (inputs + 1, outputs). The last row is the bias."""

    @classmethod
    def fit(
        cls,
        rng: np.random.Generator,
        layer_sizes: list[int],
        sample_batch: Callable[[int], tuple[Array, Array]],
        step_count: int,
        dropout: float,
    ) -> Perceptron:
        """Minimize the cross-entropy with AdamW, with linear warm-up and decay.

        Args:
            rng: The generator for the initial weights and the dropout masks.
            layer_sizes: The input size, each hidden size, and the class count.
            sample_batch: Maps a batch size to inputs (batch, size) of about unit variance, and
                their class indices (batch,).
            step_count: The number of batches.
            dropout: The probability that a hidden unit is dropped.
        """
        layers = []
        for input_size, output_size in pairwise(layer_sizes):
            weights = rng.normal(0, input_size**-0.5, (input_size, output_size))
            layers.append(np.vstack([weights, np.zeros(output_size)], dtype=np.float32))
        model = cls(layers)

        moments = [(np.zeros_like(layer), np.zeros_like(layer)) for layer in layers]
        for step in range(1, step_count + 1):
            learning_rate = LEARNING_RATE * min(step / WARMUP_STEP_COUNT, 1.02 - step / step_count)
            step_size = learning_rate * (1 - 0.99**step) ** 0.5
            inputs, classes = sample_batch(BATCH_SIZE)
            gradients = model.compute_gradients(inputs, classes, rng, dropout)
            for layer, gradient, layer_moments in zip(layers, gradients, moments, strict=True):
                first_moment, second_moment = layer_moments
                first_moment += 0.1 * (gradient - first_moment)
                second_moment += 0.01 * (gradient * gradient + 1e-20 - second_moment)
                layer *= 1 - learning_rate * WEIGHT_DECAY
                layer -= step_size * first_moment / (np.sqrt(second_moment) + 1e-8)
        return model

    def compute_gradients(
        self, inputs: Array, classes: Array, rng: np.random.Generator, dropout: float
    ) -> list[Array]:
        """Return the gradient of the mean cross-entropy with respect to each layer."""
        layer_inputs = [inputs]
        for layer in self.layers[:-1]:
            keep_mask = rng.random((len(inputs), layer.shape[1]), np.float32) >= dropout
            activations = np.maximum(_apply_layer(layer, layer_inputs[-1]), 0)
            layer_inputs.append(activations * keep_mask / (1 - dropout))
        logits = _apply_layer(self.layers[-1], layer_inputs[-1])
        # The floor prevents denormal products, which are slow.
        logits = np.maximum(logits, logits.max(axis=1, keepdims=True) - 25)

        error = scipy.special.softmax(logits, axis=1)
        error[np.arange(len(classes)), classes] -= 1
        error /= len(classes)
        gradients = []
        for layer, layer_input in zip(self.layers[::-1], layer_inputs[::-1], strict=True):
            gradients.append(np.vstack([layer_input.T @ error, error.sum(axis=0)]))
            if layer_input is not inputs:
                error = error @ layer[:-1].T * (layer_input > 0) / (1 - dropout)
        return gradients[::-1]

    def __call__(self, inputs: Array) -> Array:
        """Return the log probabilities (batch, classes) for `inputs` (batch, size)."""
        activations = inputs
        for layer in self.layers[:-1]:
            activations = np.maximum(_apply_layer(layer, activations), 0)
        return scipy.special.log_softmax(_apply_layer(self.layers[-1], activations), axis=1)


def _apply_layer(layer: Array, inputs: Array) -> Array:
    return inputs @ layer[:-1] + layer[-1]
