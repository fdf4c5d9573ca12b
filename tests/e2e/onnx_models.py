"""Small ONNX models in the forms that exporters give them, with ONNX's own evaluator as the reference."""

import json

import numpy as np
import onnx
import onnx.parser
from harness import AMD_AIE, LLVM_CPU, library, tool, with_plugin
from onnx.reference import ReferenceEvaluator

rng = np.random.default_rng(3)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def parsed(graph, opset=17, **weights):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "com.example": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(header + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def old_layer():
    """Of opset 9, whose Clip and Unsqueeze the importer lacks; with weights among its inputs and an awkward name."""
    graph = """g (float[batch, 32] x, float[batch, 16] skip, float[32, 16] w)
                  => (float[batch, 1, 16] y, float[batch, 16] product) {
        product = MatMul(x, w)
        sum = Add(product, skip)
        clipped = Clip<min = -2.0, max = 3.0>(sum)
        y = Unsqueeze<axes = [1]>(clipped)
    }"""
    model = parsed(graph, 9, w=normal(32, 16))
    model.graph.name, model.ir_version = "torch-jit export$1", 3
    return model


def expected(model, **inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def compare(directory, model, calls):
    """Asserts that the NPU alone agrees with llvm-cpu on each call's inputs. Gives the dispatches and the profiles."""
    source, report, profile = (directory / name for name in ("model.mlir", "report.json", "profile.json"))
    onnx.save(model, directory / "model.onnx")
    tool("iree-import-onnx", directory / "model.onnx", "-o", source)
    tool("iree-compile", source, "-o", directory / "cpu.vmfb", *LLVM_CPU)
    flags = [AMD_AIE, "--iree-amdaie-cpu-fallback=false", f"--iree-amdaie-report={report}"]
    with_plugin("iree-compile", source, "-o", directory / "aie.vmfb", *flags)

    def run(name, inputs):
        flags = [f"--module={directory}/{name}.vmfb", f"--executable_plugin={library('runtime')}", "--function=g"]
        for at, own in enumerate(inputs):
            np.save(directory / f"in{at}.npy", own)
            flags.append(f"--input=@{directory}/in{at}.npy")
        env = {"AMDAIE_DEVICE": "sim", "AMDAIE_CHECK": 1, "AMDAIE_PROFILE": profile}
        tool("iree-run-module", *flags, f"--output=@{directory}/out.npy", env=env)
        return np.load(directory / "out.npy")

    profiles = []
    for inputs in calls:
        want = run("cpu", inputs)
        assert_close(run("aie", inputs), want)
        profiles.append(json.loads(profile.read_text()))
    return json.loads(report.read_text())["dispatches"], profiles


def assert_close(got, want):
    assert got.shape == want.shape and got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())
