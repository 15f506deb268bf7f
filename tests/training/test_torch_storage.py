"""Storage of PyTorch modules as safetensors and a constructor."""

import json

import numpy as np
import pytest

import avflow
from avflow.plugin.codec import Serializer
from avflow.plugin.registry import Registry
from avflow.plugin.torch_values import decode_torch_value, encode_torch_value

torch = pytest.importorskip("torch", reason="needs the train extra")
pytestmark = pytest.mark.xdist_group("torch")


def round_trip(value):
    serializer = Serializer(Registry())
    payload = serializer.encode(value)
    decoded = serializer.decode(payload)
    assert serializer.encode(decoded) == payload
    return decoded


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "normalize",
    [
        torch.nn.utils.parametrizations.weight_norm,
        torch.nn.utils.parametrizations.spectral_norm,
        torch.nn.utils.parametrizations.orthogonal,
        torch.nn.utils.weight_norm,
        torch.nn.utils.spectral_norm,
    ],
    ids=lambda function: f"{function.__module__}.{function.__name__}",
)
def test_normalized_module_keeps_output_and_continues_training(normalize):
    torch.manual_seed(0)
    network = torch.nn.Sequential(normalize(torch.nn.Linear(4, 3)), torch.nn.Tanh())
    decoded = round_trip(network)
    inputs = torch.randn(5, 4)
    initial_output = network.eval()(inputs)
    for module in (network, decoded):
        module.train()(inputs).sum().backward()
        torch.optim.SGD(module.parameters(), lr=0.1).step()
    # The stored tensors are contiguous, which can change the rounding of a matrix product.
    torch.testing.assert_close(decoded.eval()(inputs), network.eval()(inputs))
    assert not torch.allclose(decoded(inputs), initial_output)


def test_recurrent_module_with_weight_norm_keeps_output():
    network = torch.nn.utils.parametrizations.weight_norm(torch.nn.GRU(4, 3), "weight_hh_l0")
    inputs = torch.randn(5, 4)
    assert torch.equal(round_trip(network)(inputs)[0], network(inputs)[0])


def test_transformers_model_keeps_output_after_structural_edit():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    configuration = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=8,
        conv_dim=(4, 4),
        conv_kernel=(4, 4),
        conv_stride=(2, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    model = transformers.Wav2Vec2ForCTC(configuration).eval()
    model.lm_head = torch.nn.Sequential(torch.nn.Linear(16, 3))
    del model.wav2vec2.encoder.layers[1]
    model.freeze_feature_encoder()
    decoded = round_trip(torch.nn.ModuleDict({"model": model}))["model"]
    inputs = torch.randn(1, 200)
    assert torch.equal(decoded(inputs).logits, model(inputs).logits)
    assert [weight.requires_grad for weight in decoded.parameters()] == [
        weight.requires_grad for weight in model.parameters()
    ]


def test_language_model_with_generated_submodules_keeps_output():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    configuration = transformers.LlamaConfig(
        hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2, vocab_size=9
    )
    model = transformers.LlamaForCausalLM(configuration).eval()
    tokens = torch.tensor([[1, 2]])
    assert torch.equal(round_trip(model)(tokens).logits, model(tokens).logits)


def test_weights_are_readable_by_safetensors():
    from safetensors.numpy import load

    network = torch.nn.Linear(2, 3, bias=False)
    _, _, content = encode_torch_value(network)
    (weight,) = load(content).values()
    np.testing.assert_array_equal(weight, network.weight.detach().numpy())


@pytest.mark.parametrize("dtype", [torch.complex128, torch.bfloat16, torch.bool])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_tensor_keeps_dtype_and_shape(dtype, shape):
    tensor = torch.ones(shape, dtype=dtype).t()
    decoded = round_trip(tensor)
    assert decoded.dtype == dtype
    assert torch.equal(decoded, tensor)


def test_module_in_earlier_format_opens():
    weight = np.array([[2, 3]], np.float32).view(np.uint8).reshape(-1)
    parameters = {
        "weight": ["tensor", "torch.float32", [1, 2], True, weight],
        "bias": ["plain", None],
    }
    attributes = {
        "training": ["plain", False],
        "_parameters": ["dict", parameters],
        "_forward_pre_hooks": ["dict", {}],
    }
    network = decode_torch_value(["module", "torch.nn.modules.linear", "Linear", attributes])
    assert network(torch.tensor([1.0, 10.0])).item() == 32
    network.register_forward_pre_hook(lambda *_: None).remove()


@pytest.mark.parametrize(("tag", "content"), [("hook", {}), ("configuration", json.dumps({}))])
def test_stored_name_of_unrelated_class_is_rejected(tag, content):
    with pytest.raises(avflow.UsageError, match="no loaded plugin defines"):
        decode_torch_value([tag, "pathlib", "Path", content])


def test_stored_configuration_cannot_name_hub_kernel():
    transformers = pytest.importorskip("transformers", reason="needs transformers")
    cls = transformers.Wav2Vec2Config
    text = json.dumps({"attn_implementation": "owner/kernel", "hidden_size": 8})
    configuration = decode_torch_value(["configuration", cls.__module__, cls.__name__, text])
    assert (configuration._attn_implementation, configuration.hidden_size) == (None, 8)
