"""Convert a Whisper model from the transformers layout to CTranslate2's.

CTranslate2's own converter needs PyTorch and transformers. This one reads the weights with NumPy.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from avflow import Array

WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX_FILE = "model.safetensors.index.json"
TIMESTAMP_STEP_SECONDS = 0.02

type Weights = dict[str, Array]


def convert_model(source_directory: Path, output_directory: Path) -> None:
    """Write the model in `source_directory` to `output_directory`, with int8 weights.

    Raises:
        OSError, ValueError, KeyError: If a file or a weight is missing, or is not Whisper's.
    """
    from ctranslate2.specs import WhisperSpec

    config = _read_json(source_directory / "config.json")
    if config.get("model_type") != "whisper":
        raise ValueError(f"model_type must be 'whisper', got {config.get('model_type')!r}")
    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    _assign_weights(spec, _read_weights(source_directory))

    tokenizer = _read_tokenizer(source_directory)
    token_ids = tokenizer.get_vocab()
    tokens = sorted(token_ids, key=token_ids.get)[: config["vocab_size"]]
    timestamp_count = config["vocab_size"] - len(tokens)
    tokens += [f"<|{index * TIMESTAMP_STEP_SECONDS:.2f}|>" for index in range(timestamp_count)]
    spec.register_vocabulary(tokens)

    generation_file = source_directory / "generation_config.json"
    if generation_file.exists():
        config |= _read_json(generation_file)
    spec.config.suppress_ids = config.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = config.get("begin_suppress_tokens") or []
    spec.config.alignment_heads = config.get("alignment_heads") or _list_upper_heads(config)
    # The language tokens are those between these two.
    first_language_id = token_ids["<|startoftranscript|>"] + 1
    spec.config.lang_ids = list(range(first_language_id, token_ids["<|translate|>"]))

    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(output_directory))
    tokenizer.save(str(output_directory / "tokenizer.json"))
    preprocessor = {"feature_size": config["num_mel_bins"]}
    (output_directory / "preprocessor_config.json").write_text(json.dumps(preprocessor))


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _list_upper_heads(config: dict[str, Any]) -> list[tuple[int, int]]:
    """Return the heads of the decoder's upper half, which are Whisper's default for alignment."""
    layer_indices = range(config["decoder_layers"] // 2, config["decoder_layers"])
    head_indices = range(config["decoder_attention_heads"])
    return [(layer, head) for layer in layer_indices for head in head_indices]


def _read_tokenizer(directory: Path) -> Any:
    """Read `tokenizer.json`, or else the files that transformers' slow tokenizer writes."""
    import tokenizers

    if not (directory / "vocab.json").exists() or (directory / "tokenizer.json").exists():
        return tokenizers.Tokenizer.from_buffer((directory / "tokenizer.json").read_bytes())
    tokenizer = tokenizers.ByteLevelBPETokenizer(
        str(directory / "vocab.json"), str(directory / "merges.txt")
    )
    added_ids = _read_json(directory / "added_tokens.json")
    tokenizer.add_special_tokens(sorted(added_ids, key=added_ids.__getitem__))
    return tokenizer


def _read_weights(directory: Path) -> Weights:
    import safetensors

    file_names = {WEIGHTS_FILE}
    if not (directory / WEIGHTS_FILE).exists() and (directory / SHARD_INDEX_FILE).exists():
        file_names = set(_read_json(directory / SHARD_INDEX_FILE)["weight_map"].values())
    weights = {}
    for file_name in file_names:
        try:
            tensors = safetensors.deserialize((directory / file_name).read_bytes())
        except safetensors.SafetensorError as error:
            raise ValueError(f"{file_name}: {error}") from error
        while tensors:
            name, tensor = tensors.pop()
            weights[name.removeprefix("model.")] = _decode_tensor(tensor)
    return weights


def _decode_tensor(tensor: dict[str, Any]) -> Array:
    if tensor["dtype"] == "BF16":
        # NumPy has no bfloat16, which is the upper half of a float32.
        values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
    elif tensor["dtype"] in ("F16", "F32"):
        values = np.frombuffer(tensor["data"], "<f2" if tensor["dtype"] == "F16" else "<f4")
    else:
        raise ValueError(f"weights must be F32, F16 or BF16, got {tensor['dtype']}")
    return values.astype(np.float32, copy=False).reshape(tensor["shape"])


def _assign_weights(spec: Any, weights: Weights) -> None:
    _assign_linear(spec.encoder.conv1, weights, "encoder.conv1")
    _assign_linear(spec.encoder.conv2, weights, "encoder.conv2")
    embeddings = weights["decoder.embed_tokens.weight"]
    spec.decoder.embeddings.weight = embeddings
    spec.decoder.projection.weight = weights.get("proj_out.weight", embeddings)
    for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        _assign_norm(stack.layer_norm, weights, f"{name}.layer_norm")
        for layer_index, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{layer_index}"
            _assign_attention(layer.self_attention, weights, f"{prefix}.self_attn", ["qkv"])
            if name == "decoder":
                _assign_attention(layer.attention, weights, f"{prefix}.encoder_attn", ["q", "kv"])
            _assign_linear(layer.ffn.linear_0, weights, f"{prefix}.fc1")
            _assign_linear(layer.ffn.linear_1, weights, f"{prefix}.fc2")
            _assign_norm(layer.ffn.layer_norm, weights, f"{prefix}.final_layer_norm")


def _assign_attention(spec: Any, weights: Weights, prefix: str, fused_groups: list[str]) -> None:
    """Each of `fused_groups` lists the projections that CTranslate2 stores as one matrix."""
    for linear, group in zip(spec.linear, fused_groups, strict=False):
        _assign_linear(linear, weights, *(f"{prefix}.{letter}_proj" for letter in group))
    _assign_linear(spec.linear[-1], weights, f"{prefix}.out_proj")
    _assign_norm(spec.layer_norm, weights, f"{prefix}_layer_norm")


def _assign_linear(spec: Any, weights: Weights, *names: str) -> None:
    """Concatenate the layers `names`, and remove them from `weights` to free their memory."""
    matrices, biases = [], []
    for name in names:
        matrix = weights.pop(f"{name}.weight")
        matrices.append(matrix)
        biases.append(weights.pop(f"{name}.bias", np.zeros(len(matrix), np.float32)))
    spec.weight = np.concatenate(matrices)
    spec.bias = np.concatenate(biases)


def _assign_norm(spec: Any, weights: Weights, name: str) -> None:
    spec.gamma = weights[f"{name}.weight"]
    spec.beta = weights[f"{name}.bias"]
