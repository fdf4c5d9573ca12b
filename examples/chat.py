"""Answers a question with SmolLM2-135M-Instruct in 4 bits, on the NPU or on the simulator if there is none.

.venv/bin/pip install onnx huggingface_hub safetensors 'tokenizers>=1'
.venv/bin/python examples/chat.py ["A question?"] [--tokens N] [--device npu4] [--check]
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import llama
import ml_dtypes
import numpy as np
import onnx

import amdaie

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The prompt is taken so many tokens at a time.
CHUNK = 32
# Up to this length, reading the whole cache costs less than writing a step's command anew for each position.
SHORT_CACHE = 512


def download() -> tuple[dict[str, llama.Array], dict[str, int]]:
    from huggingface_hub import hf_hub_download
    from safetensors import deserialize

    stored = deserialize(Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes())
    weights = {name: np.frombuffer(own["data"], ml_dtypes.bfloat16).reshape(own["shape"]) for name, own in stored}
    return weights, json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())


def generate(model: amdaie.Model, prompt: Sequence[int], length: int) -> Iterator[int]:
    """Yields the likeliest token after the prompt, then after that one, until the cache is full."""
    *start, token = prompt
    for first in range(0, len(start), CHUNK):
        # What fills the last chunk up is masked as the future, and overwritten when that comes.
        model(np.resize(start[first : first + CHUNK], CHUNK), first + np.arange(CHUNK))
    for position in range(len(start), length):
        token = int(model([token], [position]).argmax())
        yield token


def agreement(model: amdaie.Model, path: Path, shape: llama.Shape, prompt: Sequence[int], steps: int) -> int:
    """Feeds both the tokens that ONNX Runtime picks with the same graph, and counts the steps at which they agree."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    zeros = np.zeros((shape.key_heads, shape.length, shape.head_size), np.uint16)
    cache = (
        [onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(zeros, onnx.TensorProto.BFLOAT16)] * 2 * shape.layers
    )
    tokens, given, agreed = list(prompt), 0, 0
    for step in range(steps):
        new = {"ids": np.array(tokens[given:]), "positions": np.arange(given, len(tokens))}
        inputs = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in new.items()}
        logits, *cache = session.run_with_ort_values(None, inputs | dict(zip(llama.state(shape), cache, strict=True)))
        own = int(model(new["ids"], new["positions"]).argmax()) if step else next(generate(model, prompt, shape.length))
        given, tokens = len(tokens), [*tokens, int(logits.numpy().argmax())]
        agreed += own == tokens[-1]
    return agreed


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=16, help="the most to generate; each takes seconds to simulate")
    parser.add_argument("--length", type=int, default=256, help="the positions that the cache holds")
    parser.add_argument("--device", default="npu4")
    parser.add_argument(
        "--check", action="store_true", help="compare each step with ONNX Runtime, which must be installed"
    )
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    prompt = tokenizer.encode(f"<|im_start|>user\n{options.question}<|im_end|>\n<|im_start|>assistant\n").ids
    if len(prompt) + max(CHUNK, options.tokens) > options.length:
        parser.error(f"the question has {len(prompt)} tokens, so --length {options.length} leaves too little room")
    weights, config = download()
    heads = config["num_attention_heads"]
    sizes = config["num_hidden_layers"], heads, config["num_key_value_heads"], config["hidden_size"] // heads
    shape = llama.Shape(
        *sizes, options.length, config["rope_theta"], config["rms_norm_eps"], options.length > SHORT_CACHE
    )

    with tempfile.TemporaryDirectory() as folder:
        path, profile = Path(folder, "decoder.onnx"), Path(os.environ.setdefault("AMDAIE_PROFILE", "chat.profile.json"))
        onnx.save(llama.graph(weights, shape), path)
        print(f"compiling {MODEL} for {options.device}", file=sys.stderr)
        dims = {llama.TOKENS: [1, CHUNK]}
        model = amdaie.compile(path, device=options.device, precision="fast", dims=dims, state=llama.state(shape))
        if options.check:
            print(f"{agreement(model, path, shape, prompt, options.tokens)} of {options.tokens} steps agree")
            return

    answer, shown = [], ""
    totals: list[dict[str, Any]] = []
    for token, _ in zip(generate(model, prompt, shape.length), range(options.tokens), strict=False):
        # Steps take about as long, so the time between the first two is read while the profile is small.
        totals += [json.loads(profile.read_text())] if len(totals) < 2 else []
        if token == config["eos_token_id"]:
            break
        answer.append(token)
        text = tokenizer.decode(answer).rstrip("\ufffd")
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print()
    if len(totals) == 2:
        kind = f"modelled on {totals[1]['machine']}" if totals[1].get("machine") else "measured"
        print(f"{1e6 / (totals[1]['warm_us'] - totals[0]['warm_us']):.0f} tokens/s, {kind}")


if __name__ == "__main__":
    main()
