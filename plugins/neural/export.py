"""Export networks as ONNX graphs without weights, which come from a model file.

`python -m avflow_plugins.neural.export` writes them beside this file, so that training needs no
exporter.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from .lip_inputs import LIP_INPUT_SIZE, MOTION_SIZE
from .lip_network import LipGuidedNetwork, LipReader
from .separation.network import HOP_LENGTH, SeparatorNetwork
from .spectra import STFT, compute_spectral_inputs
from .voice_network import VoiceNetwork


def build_masking_networks() -> dict[str, tuple[torch.nn.Module, tuple[torch.Tensor, ...]]]:
    """Return an untrained network and example inputs for each graph of `OnnxNetwork`, by name."""
    rng = np.random.default_rng(0)
    # The divisor gives the spectrum an RMS of about 1.
    spectrum = STFT.forward(rng.standard_normal(48_000, np.float32))[None] / 18
    spectral_inputs = tuple(map(torch.from_numpy, compute_spectral_inputs(spectrum)))
    frame_count = spectrum.shape[1]
    lip_inputs = torch.randn(1, frame_count, LIP_INPUT_SIZE)
    return {
        "voice": (VoiceNetwork(), spectral_inputs),
        "lip_guided": (LipGuidedNetwork(), (*spectral_inputs, lip_inputs)),
        "lip_reader": (LipReader(), (torch.randn(1, frame_count, MOTION_SIZE),)),
    }


def export_graph(
    network: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    length: Any = torch.export.Dim.DYNAMIC,
    **options: Any,
) -> bytes:
    """Return the ONNX graph, with the network's parameters as external initializers.

    Args:
        network: The module to export.
        inputs: Example inputs.
        length: The `torch.export.Dim` of each input's second axis.
        options: Passed to `torch.onnx.export`.
    """
    import onnx
    from onnxscript.optimizer import optimize

    shapes = torch.export.ShapesCollection()
    for tensor in inputs:
        shapes[tensor] = {1: length}
    dynamic_shapes = shapes.dynamic_shapes(network, inputs)
    program: Any = torch.onnx.export(
        network, inputs, dynamic_shapes=dynamic_shapes, optimize=False, verbose=False, **options
    )
    model = program.model_proto
    # The weights are inputs during optimization, which would fold them into renamed constants.
    parameter_names = dict(network.named_parameters())
    weights = [tensor for tensor in model.graph.initializer if tensor.name in parameter_names]
    for weight in weights:
        model.graph.initializer.remove(weight)
        value_info = onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        model.graph.input.append(value_info)
    model = optimize(model)
    del model.graph.input[len(inputs) :]
    for weight in weights:
        weight.ClearField("raw_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        weight.external_data.add(key="location", value="weights")
    model.graph.initializer.extend(weights)
    return strip_metadata(model).SerializeToString()


def export_separator(network: SeparatorNetwork) -> bytes:
    """Return the graph that `OnnxSeparator` runs."""
    length = 2 * HOP_LENGTH * torch.export.Dim("token_count", min=1) + HOP_LENGTH
    names = {"input_names": ["mixture"], "output_names": ["sources", "embeddings"]}
    return export_graph(network.eval(), (torch.randn(1, 99 * HOP_LENGTH),), length, **names)


def strip_metadata(model: Any) -> Any:
    """Remove the exporter's metadata from an ONNX `model`, since it contains local file paths."""
    del model.graph.value_info[:]
    for message in (model, model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    return model


if __name__ == "__main__":
    for name, (network, inputs) in build_masking_networks().items():
        Path(__file__).with_name(f"{name}.onnx").write_bytes(export_graph(network.eval(), inputs))
    Path(__file__).with_name("separator.onnx").write_bytes(export_separator(SeparatorNetwork()))
