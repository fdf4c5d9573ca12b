"""`amdaie.compile` and `amdaie.load`. The tests of PyTorch's modules are skipped where it is not installed."""

import re
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import ROOT, matmul, tool
from onnx_models import assert_close, expected, normal, old_layer, parsed, rng

import amdaie
from amdaie import _compiler, _errors, _onnx, _stock

ON_NPU = ["--iree-amdaie-cpu-fallback=false"]
LAYER, X, SKIP = old_layer(), normal(8, 32), normal(8, 16)


@pytest.fixture(autouse=True)
def on_the_simulator(monkeypatch):
    monkeypatch.setenv("AMDAIE_DEVICE", "sim")
    monkeypatch.setenv("AMDAIE_CHECK", "1")


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def test_a_model_is_called_saved_and_loaded(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(_onnx, "LARGE_WEIGHTS_BYTES", 1000)
    model = amdaie.compile(saved(LAYER), dims={"batch": 8}, flags=ON_NPU)
    assert {dispatch["placement"] for dispatch in model.report["dispatches"]} == {"npu"}
    assert (model.input_names, model.output_names) == (["x", "skip"], ["y", "product"])
    model.save(tmp_path / "m.vmfb")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.vmfb", "m.vmfb.irpa", "model.onnx"]
    again = amdaie.load(str(tmp_path / "m.vmfb"))
    again.save(tmp_path / "m.vmfb")
    assert (again.report, again.device) == (model.report, model.device)
    for results in [model(X, SKIP), again(skip=SKIP.tolist(), x=np.asfortranarray(X))]:
        for got, want in zip(results, expected(LAYER, x=X, skip=SKIP), strict=True):
            assert_close(got, want)
    with pytest.raises(amdaie.Error, match=r"input x has shape \[4, 32\], but the model takes \[8, 32\]"):
        model(X[:4], SKIP[:4])


def test_open_dimensions_take_any_size(saved):
    model = amdaie.compile(saved(LAYER))
    for rows in [1, 5]:
        assert_close(model(X[:rows], SKIP[:rows])[0], expected(LAYER, x=X[:rows], skip=SKIP[:rows])[0])


SCATTERS = {
    "rows": ("float[24, 16] x, int64[n, 1] at, float[n, 16] new", "ScatterND", lambda n: (24, (n, 1), 24, (n, 16))),
    "batch": (
        "float[n, 16] x, int64[n, 2] at, float[n, 2] new",
        'ScatterElements<axis = 1, reduction = "add">',
        lambda n: (n, (n, 2), 16, (n, 2)),
    ),
}


@pytest.mark.parametrize(("inputs", "op", "shapes"), SCATTERS.values(), ids=SCATTERS)
def test_a_scatter_takes_any_number_of_updates_in_one_command(saved, inputs, op, shapes):
    graph = parsed(f"g ({inputs}) => (float[?, 16] y) {{ turned = Neg(new)\n y = {op}(x, at, turned) }}")
    model = amdaie.compile(saved(graph), flags=ON_NPU)
    assert model.report["functions"][0]["commands"] == 1
    for count in [1, 7, 40]:
        rows, places, limit, updates = shapes(count)
        given = {"x": normal(rows, 16), "at": rng.integers(-limit, limit, places), "new": normal(*updates)}
        assert_close(model(**given), expected(graph, **given)[0])


def test_a_check_of_sizes_in_a_tensor_cuts_no_chain(saved):
    graph = parsed(
        """g (float[n, 16] x) => (float[n, 16] y) {
        sizes = Shape(x)\n least = Min(sizes, most)\n turned = Neg(x)\n wide = Expand(turned, least)\n y = Tanh(wide)
    }""",
        most=np.array([64, 16]),
    )
    model = amdaie.compile(saved(graph), flags=ON_NPU)
    assert model.report["functions"][0]["commands"] == 1
    assert_close(model(X[:, :16]), np.tanh(-X[:, :16]))


def test_examples_fix_dimensions_that_have_no_name_and_bytes_keep_their_sign(saved):
    graph = parsed("g (uint8[?, 1] x) => (uint8[?, 1] y, bool[?, 1] same) { y = Add(x, x)\n same = Equal(x, y) }")
    graph.graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    model = amdaie.compile(saved(graph), np.zeros((3, 1), np.uint8))
    assert "x: uint8[3, 1]" in repr(model)
    doubled, same = model([[100], [0], [7]])
    assert (doubled.tolist(), same.tolist()) == ([[200], [0], [14]], [[False], [True], [False]])
    with pytest.raises(amdaie.Error, match="input x holds 256, which the model's uint8 cannot"):
        model([[256], [0], [7]])


@pytest.mark.parametrize("stored", [ml_dtypes.bfloat16, np.uint8])
def test_separate_weights_keep_their_type(saved, stored):
    weights = np.abs(60 * normal(8, 32)).astype(stored)
    graph = parsed("g (float[8, 32] x) => (float[8, 32] y) { wide = Cast<to = 1>(w)\n y = Mul(x, wide) }", w=weights)
    assert_close(amdaie.compile(saved(graph), separate_weights=True)(X), X * weights.astype("f4"))


def test_misdeclared_results_and_f64_come_out_right(saved):
    graph = """g (double[N, 32] x) => (double[N, 32] twice, float[1, 32] narrow, double[] same) {
        twice = Concat<axis = 0>(x, x)
        narrow = Cast<to = 1>(x)
        same = Identity(x)
    }"""
    x = X.astype("f8") / 3
    results = amdaie.compile(saved(parsed(graph)), dims={"N": 8})(x)
    for got, want in zip(results, [np.vstack([x, x]), x.astype("f4"), x], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_scalars_pass_by_value(tmp_path):
    (tmp_path / "m.mlir").write_text("func.func @f(%a: f32, %b: index) -> (f32, index) { return %a, %b : f32, index }")
    assert amdaie.compile(tmp_path / "m.mlir")(-1.5, 1 << 40) == (-1.5, 1 << 40)


def test_mlir_takes_bfloat16(tmp_path):
    (tmp_path / "m.mlir").write_text(matmul(32, 32, 32, "bf16", "f32"))
    model = amdaie.compile(tmp_path / "m.mlir", device="npu4", flags=ON_NPU)
    a, b = (normal(32, 32).astype(ml_dtypes.bfloat16) for _ in range(2))
    assert model.report["dispatches"][0]["device"] == "npu4"
    assert_close(model(a, b.astype("f4")), a.astype("f4") @ b.astype("f4"))


def test_the_npu_that_is_present_is_the_target(tmp_path, monkeypatch):
    (strix := tmp_path / "amdaie").write_text("#!/bin/sh\necho npu4\n")
    strix.chmod(0o755)
    monkeypatch.setattr(_compiler._plugins, "TOOL", strix)
    assert _compiler.choose_device(_compiler.Request("m.onnx")) == ("npu4", "the NPU of this machine")
    assert _compiler.choose_device(_compiler.Request("m.onnx", device="npu1")) == ("npu1", None)


@pytest.mark.parametrize(
    "before", ["import iree.compiler.api, iree.runtime; iree.runtime.Config('local-task')", "amdaie.enable()"]
)
def test_it_works_whatever_has_been_done_with_iree(tmp_path, before):
    (source := tmp_path / "m.mlir").write_text(matmul(32, 32, 32, "i8", "i32"))
    call = "print(amdaie.compile(sys.argv[1])(*[numpy.full((32, 32), -3)] * 2)[0, 0])"
    done = tool(
        sys.executable, "-c", f"import amdaie, numpy, sys; {before}; {call}", source, env={"AMDAIE_DEVICE": "sim"}
    )
    assert (done.stdout, done.stderr) == ("288\n", "")


def test_an_iree_without_plugins_is_told_the_releases_that_work(tmp_path, monkeypatch):
    (old := tmp_path / "iree-compile").write_text(
        """#!/bin/sh\necho "Unknown command line argument '$1'." >&2; exit 1"""
    )
    old.chmod(0o755)
    (tmp_path / "m.mlir").write_text("module {}")
    monkeypatch.setattr(_stock, "_in_wheel", lambda _: old)
    releases = re.findall(r'version: "([\d.]+)"', (ROOT / "plugin/host/releases.rs").read_text())
    with pytest.raises(amdaie.Error, match=f"supports {_errors.listing(releases)}: pip install"):
        amdaie.compile(tmp_path / "m.mlir")
    assert f"iree-base-compiler>={releases[-1]},<={releases[0]}" in (ROOT / "pyproject.toml").read_text()


def test_onnx_is_an_extra(saved):
    script = "import sys; sys.modules['onnx'] = None; import amdaie; amdaie.compile(sys.argv[1])"
    assert "needs onnx: pip install onnx" in tool(sys.executable, "-c", script, saved(LAYER), status=1).stderr


def test_a_pytorch_module_takes_tensors_and_keeps_its_mode():
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Dropout()]
    module, image = torch.nn.Sequential(*layers), torch.randn(1, 4, 10, 10, requires_grad=True)
    model = amdaie.compile(module, image, flags=ON_NPU)
    assert all(part.training for part in module.modules())
    torch.testing.assert_close(model(image), module.eval()(image), rtol=0, atol=1e-5)
    assert isinstance(model(image.detach().numpy()), np.ndarray)
    with pytest.raises(amdaie.Error, match="example_inputs"):
        amdaie.compile(module)
    with pytest.raises(amdaie.Error, match="PyTorch cannot export Sequential"):
        amdaie.compile(module, torch.randn(1, 3, 10, 10))


def test_a_pytorch_module_takes_keywords_and_bfloat16():
    torch = pytest.importorskip("torch")

    class Pair(torch.nn.Module):
        def forward(self, left, right):
            return {"difference": left - right, "product": left * right}

    zeros, (left, right) = torch.zeros(4, 32, dtype=torch.bfloat16), torch.randn(2, 4, 32, dtype=torch.bfloat16)
    model = amdaie.compile(Pair(), {"right": zeros, "left": zeros}, flags=ON_NPU)
    torch.testing.assert_close(model(left=left, right=right), (left - right, left * right))
    torch.testing.assert_close(model(left, right), (left - right, left * right))
