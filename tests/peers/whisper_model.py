"""Downloads one of OpenAI's Whisper models, and writes it in CTranslate2's format without torch."""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
from ctranslate2.specs import WhisperSpec
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

REPOSITORY = "openai/whisper-tiny"
WEIGHTS_SHA256 = "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395"


def build(target):
    """The folder appears only once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        source = Path(scratch)
        for name in (
            "config.json",
            "generation_config.json",
            "tokenizer.json",
            "model.safetensors",
        ):
            hf_hub_download(REPOSITORY, name, local_dir=source)
        digest = hashlib.sha256((source / "model.safetensors").read_bytes()).hexdigest()
        if digest != WEIGHTS_SHA256:
            raise SystemExit(
                f"error: {REPOSITORY} no longer has the weights that the tests expect."
            )
        spec = _spec(source)
        spec.validate()
        spec.optimize(quantization="int8")
        (built := source / "built").mkdir()
        spec.save(str(built))
        (source / "tokenizer.json").replace(built / "tokenizer.json")
        built.replace(target)


def _spec(source):
    config = json.loads((source / "config.json").read_bytes())
    shape = (
        "encoder_layers",
        "encoder_attention_heads",
        "decoder_layers",
        "decoder_attention_heads",
    )
    spec = WhisperSpec(*(config[name] for name in shape))
    _add_weights(spec, load_file(source / "model.safetensors"))

    generation = json.loads((source / "generation_config.json").read_bytes())
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())

    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    times = (f"<|{n / 50:.2f}|>" for n in range(config["vocab_size"] - len(ids)))
    spec.register_vocabulary([*sorted(ids, key=ids.get), *times])
    return spec


def _add_weights(spec, weights):
    def fill(part, *names):
        """Several projections become one matrix. That of the keys has no bias."""
        matrices = [weights[f"{name}.weight"] for name in names]
        zeros = np.zeros(len(matrices[0]), np.float32)
        part.weight = np.concatenate(matrices)
        part.bias = np.concatenate([weights.get(f"{name}.bias", zeros) for name in names])

    def norm(part, name):
        part.gamma, part.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(part, name, *groups):
        norm(part.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(part.linear, (*groups, ["out"]), strict=True):
            fill(linear, *(f"{name}.{each}_proj" for each in group))

    for stack, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        stack.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(stack.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{number}"
            attention(layer.self_attention, f"{prefix}.self_attn", "qkv")
            if stack is spec.decoder:
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "kv")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            fill(layer.ffn.linear_0, f"{prefix}.fc1")
            fill(layer.ffn.linear_1, f"{prefix}.fc2")
    fill(spec.encoder.conv1, "model.encoder.conv1")
    fill(spec.encoder.conv2, "model.encoder.conv2")
    spec.decoder.embeddings.weight = weights["model.decoder.embed_tokens.weight"]
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
