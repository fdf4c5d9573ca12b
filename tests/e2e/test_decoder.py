"""A small decoder with random 4-bit weights, through the chat example's own graph and loop."""

import json
import sys

import numpy as np
import pytest
from harness import ROOT, tool

sys.path.insert(0, str(ROOT / "examples"))
import llama

SHAPE = llama.Shape(layers=1, heads=4, key_heads=2, head_size=16, length=48)
WIDTH, HIDDEN, WORDS = 64, 96, 80

SCRIPT = """
import dataclasses, json, sys
import numpy as np, onnx
import amdaie, chat, llama, test_decoder as own

shape = dataclasses.replace(own.SHAPE, **json.loads(sys.argv[2]))
onnx.save(llama.graph(own.weights(), shape), "decoder.onnx")
options = {"dims": {"tokens": [1, chat.CHUNK]}, "state": llama.state(own.SHAPE), "separate_weights": True}
amdaie.compile("decoder.onnx", device="npu4", precision="fast", **options).save("decoder.vmfb")
model = amdaie.load("decoder.vmfb")
tokens = json.loads(sys.argv[1])
next(chat.generate(model, tokens[:-3], shape.length))
before = json.load(open("profile.json"))
np.save("logits.npy", [model([tokens[at]], [at])[0] for at in range(len(tokens) - 3, len(tokens))])
errors = []
for positions in ([shape.length], shape.length - 9 + np.arange(chat.CHUNK), [0, 1]):
    try:
        model(np.ones_like(positions), positions)
    except amdaie.Error as error:
        errors.append(str(error))
print(json.dumps({"errors": errors, "report": model.report, "inputs": model.input_names, "before": before}))
"""


def weights():
    rng, half = np.random.default_rng(5), WIDTH // 2
    shapes = {"q": (WIDTH, WIDTH), "k": (half, WIDTH), "v": (half, WIDTH), "o": (WIDTH, WIDTH)}
    shapes = {f"self_attn.{name}_proj": shape for name, shape in shapes.items()}
    shapes |= {"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH), "mlp.down_proj": (WIDTH, HIDDEN)}
    shapes |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {f"layers.0.{name}": shape for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    scale = {1: 1, 2: WIDTH**-0.5}
    return {
        f"model.{name}.weight": rng.standard_normal(shape, "f4") * scale[len(shape)] for name, shape in shapes.items()
    }


def reference(tokens):
    """The logits after each token, without a cache."""
    stored = weights()

    def linear(x, name):
        codes, scales = llama.quantized(stored[f"model.{name}.weight"])
        return x @ ((codes - 8.0) * scales[..., None]).reshape(len(codes), -1).T

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + SHAPE.epsilon) * stored[f"model.{name}.weight"]

    def heads(x, name, rotates):
        x = linear(x, f"layers.0.self_attn.{name}_proj").reshape(len(tokens), -1, 2, 8)
        angles = np.arange(len(tokens))[:, None, None] * SHAPE.rope_theta ** -(np.arange(8) / 8) * rotates
        turned = (x[:, :, 0] + 1j * x[:, :, 1]) * np.exp(1j * angles)
        return np.repeat(np.concatenate([turned.real, turned.imag], -1), SHAPE.heads // x.shape[1], 1)

    x = stored["model.embed_tokens.weight"][tokens].astype("f8")
    query, key, value = (heads(norm(x, "layers.0.input_layernorm"), name, name != "v") for name in "qkv")
    shares = np.tril(np.exp(np.einsum("qhd,khd->hqk", query, key) / 4))
    mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), value)
    x = x + linear(mixed.reshape(len(tokens), -1), "layers.0.self_attn.o_proj")
    gate, up = (linear(norm(x, "layers.0.post_attention_layernorm"), f"layers.0.mlp.{n}_proj") for n in ("gate", "up"))
    return linear(norm(x + linear(gate / (1 + np.exp(-gate)) * up, "layers.0.mlp.down_proj"), "norm"), "embed_tokens")


# Stopping early rewrites part of the command at each step, which only a longer cache outweighs.
@pytest.mark.parametrize(("length", "stops_early"), [(SHAPE.length, False), (240, True)])
def test_a_prompt_and_steps_share_a_cache_on_the_device(tmp_path, monkeypatch, length, stops_early):
    monkeypatch.chdir(tmp_path)
    tokens = np.random.default_rng(6).integers(0, WORDS, 24).tolist()
    path = f"{ROOT / 'examples'}:{ROOT / 'tests/e2e'}"
    env = {"PYTHONPATH": path, "AMDAIE_DEVICE": "sim", "AMDAIE_CHECK": 1, "AMDAIE_PROFILE": "profile.json"}
    changes = json.dumps({"length": length, "stops_early": stops_early})
    said = json.loads(tool(sys.executable, "-c", SCRIPT, json.dumps(tokens), changes, env=env).stdout)

    want = reference(tokens)[-3:]
    np.testing.assert_allclose(np.load("logits.npy"), want, rtol=0, atol=0.06 * np.abs(want).max())
    assert said["inputs"] == ["ids", "positions"]
    [step] = [function for function in said["report"]["functions"] if function["name"] == "main"]
    assert (step["commands"], step["cpu_dispatches"]) == (1, 0)
    step_past_the_end, prompt_past_the_end, other_size = said["errors"]
    assert "a position lies outside" in step_past_the_end
    assert "a position lies outside" in prompt_past_the_end
    assert "tokens is 2 in input ids, but the model takes 1 and 32" in other_size
    # Neither the cache nor the weights cross at a call.
    profile = json.loads((tmp_path / "profile.json").read_text())
    assert profile["commands"] - said["before"]["commands"] == 3
    cache_bytes = 2 * length * SHAPE.key_heads * SHAPE.head_size * 2
    assert profile["host_copied_bytes"] - said["before"]["host_copied_bytes"] < cache_bytes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"state": {"past.9": "present.0"}}, "has no input past.9 to keep as state"),
        ({"state": {"past.0": "logits"}, "dims": {"tokens": 1}}, "cannot be the next value of past.0"),
        ({"state": {"ids": "logits"}}, "needs one fixed shape"),
        ({"dims": {"tokens": []}}, "must be a whole number"),
    ],
)
def test_state_that_cannot_be_kept_is_refused(tmp_path, options, cause):
    import onnx

    import amdaie

    onnx.save(llama.graph(weights(), SHAPE), tmp_path / "decoder.onnx")
    with pytest.raises(amdaie.Error, match=cause):
        amdaie.compile(tmp_path / "decoder.onnx", device="npu4", **options)
