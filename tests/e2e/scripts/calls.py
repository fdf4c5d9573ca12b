"""calls.py CASE: calls of modules in one process, whose profile it reads between them."""

import json
import os
import sys
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np

import amdaie

SIZE = 64
SQUARE = f"tensor<{SIZE}x{SIZE}xi32>"
rng = np.random.default_rng(0)


def square():
    return rng.integers(-1000, 1000, (SIZE, SIZE), dtype="i4")


def product(name, a, b):
    return f"""%zero{name} = arith.constant dense<0> : {SQUARE}
      %{name} = linalg.matmul ins({a}, {b} : {SQUARE}, {SQUARE}) outs(%zero{name} : {SQUARE}) -> {SQUARE}"""


def build(source, *flags):
    return iree.compiler.compile_str(
        source, target_backends=["amd-aie"], extra_args=["--iree-amdaie-cpu-fallback=false", *flags]
    )


def load(binary):
    return iree.runtime.load_vm_flatbuffer(binary, driver="local-task")


def profile():
    path = Path(os.environ["AMDAIE_PROFILE"])
    return json.loads(path.read_text()) if path.exists() else {}


def costs(call):
    """The result of `call`, and what it adds to the profile's sums."""
    before, result = profile(), call().to_host().copy()
    return result, {
        key: value - before.get(key, 0) for key, value in profile().items() if isinstance(value, int | float)
    }


def layers(weights):
    return f"""func.func @main(%x: {SQUARE}) -> {SQUARE} {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : {SQUARE}
      {product("y", "%x", "%w")}
      %z = arith.muli %y, %y : {SQUARE}
      {product("r", "%w", "%z")}
      return %r : {SQUARE}
    }}"""


def warm():
    """After one call, `warm_us` is what another adds to `total_us`."""
    weights = square()
    module = load(build(layers(weights)))
    for call in range(3):
        x = square()
        result, added = costs(lambda x=x: module.main(x))
        np.testing.assert_array_equal(result, weights @ (x @ weights) ** 2)
        assert (added["commands"], added["host_copied_bytes"]) == (1, 2 * x.nbytes), added
        if call == 0:
            first = added
            assert first["setup_us"] > 2000 and first["image_loads"] == 1
        else:
            assert added["setup_us"] == 0 and abs(added["total_us"] / first["warm_us"] - 1) < 0.01, (first, added)


def sizes():
    """Calls share their changes of design, and a size that comes again keeps its stores."""
    rows = f"tensor<?x{SIZE}xi32>"
    layer = f"""%fill{{0}} = linalg.fill ins(%zero : i32) outs(%empty : {rows}) -> {rows}
      %{{0}} = linalg.matmul ins({{1}}, %w : {rows}, {SQUARE}) outs(%fill{{0}} : {rows}) -> {rows}"""
    weights = square()
    module = load(
        build(f"""func.func @main(%x: {rows}) -> {rows} {{
      %w = arith.constant dense<"0x{weights.tobytes().hex()}"> : {SQUARE}
      %zero = arith.constant 0 : i32  %first = arith.constant 0 : index
      %count = tensor.dim %x, %first : {rows}  %empty = tensor.empty(%count) : {rows}
      {layer.format("y", "%x")}
      %z = arith.muli %y, %y : {rows}
      {layer.format("r", "%z")}
      return %r : {rows}
    }}""")
    )
    counts, dram_bytes = [256, 700, 64, 255, 3, 1000, 130], {}
    for count in counts + counts[::-1] + [count + 8 for count in counts]:
        x, before = rng.integers(-1000, 1000, (count, SIZE), dtype="i4"), len(profile().get("launches", []))
        result, added = costs(lambda x=x: module.main(x))
        np.testing.assert_array_equal(result, (x @ weights) ** 2 @ weights)
        moved = sum(launch["dram_bytes"] for launch in profile()["launches"][before:] if not launch["is_setup"])
        assert added["commands"] == 1 and dram_bytes.setdefault(count, moved) == moved, (count, added)


def reload():
    """A module that takes the place of another in memory has its own weights."""
    modules = [(weights, build(layers(weights))) for weights in (square(), square())]
    for weights, binary in modules * 3:
        x = square()
        np.testing.assert_array_equal(load(binary).main(x).to_host(), weights @ (x @ weights) ** 2)


def state():
    """One global is replaced at each call, and the other gains a row. Two loads of the module share neither."""
    cache = f"tensor<256x{SIZE}xi32>"
    binary = build(f"""
    util.global private mutable @sum = dense<1> : {SQUARE}
    util.global private mutable @cache = dense<2> : {cache}
    func.func @step(%x: tensor<1x{SIZE}xi32>, %at: index) -> tensor<1x{SIZE}xi32> {{
      %old = util.global.load @sum : {SQUARE}
      %sum = arith.addi %old, %old : {SQUARE}
      util.global.store %sum, @sum : {SQUARE}
      %zero = arith.constant dense<0> : tensor<1x{SIZE}xi32>
      %row = linalg.matmul ins(%x, %sum : tensor<1x{SIZE}xi32>, {SQUARE}) outs(%zero : tensor<1x{SIZE}xi32>)
          -> tensor<1x{SIZE}xi32>
      %rows = util.global.load @cache : {cache}
      %more = tensor.insert_slice %row into %rows[%at, 0] [1, {SIZE}] [1, 1] : tensor<1x{SIZE}xi32> into {cache}
      util.global.store %more, @cache : {cache}
      return %row : tensor<1x{SIZE}xi32>
    }}
    func.func @rows() -> {cache} {{
      %rows = util.global.load @cache : {cache}
      return %rows : {cache}
    }}""")
    loads = [(load(binary), np.full((256, SIZE), 2, "i4")) for _ in range(2)]
    for step in range(1, 6):
        for module, rows in loads:
            x = square()[:1]
            result, added = costs(lambda module=module, x=x, step=step: module.step(x, 7 * step))
            rows[7 * step] = x @ np.full((SIZE, SIZE), 2**step, "i4")
            np.testing.assert_array_equal(result, rows[7 * step : 7 * step + 1])
            assert added["commands"] == 1 and added["host_copied_bytes"] < 4 * SIZE * SIZE, added
    for module, rows in loads:
        np.testing.assert_array_equal(module.rows().to_host(), rows)


def devices():
    """Each launch has the name of its own device."""
    weights, x = square(), square()
    for device in ("npu1", "npu4"):
        load(build(layers(weights), f"--iree-amdaie-target-device={device}")).main(x).to_host()
    assert (profile()["device"], profile()["machine"]) == ("npu1_4col+npu4", "hawk-point+strix")
    labels = [(launch["device"], launch["machine"]) for launch in profile()["launches"]]
    assert labels == [("npu1_4col", "hawk-point")] * 2 + [("npu4", "strix")] * 2


amdaie.enable()
globals()[sys.argv[1]]()
