"""Packs, and dispatches that the user has formed, run on the NPU."""

import re

import numpy as np
import pytest
from harness import LLVM_CPU, Program, compare, library, tool, with_plugin
from networks import Graph

pytestmark = pytest.mark.usefixtures("each_device")
TANH = "%r = math.tanh %a : f32"


def in_region(graph, result, count=""):
    inside = "\n".join(graph.lines)
    region = f"flow.dispatch.region -> ({sized(result)}) {{ {inside}\n flow.return {result.name} : {result.type} }}"
    return formed(graph, result, f"{region} {count}")


def sized(x, of="TYPE", rows="%rows"):
    return of.replace("TYPE", x.type) + f"{{{rows}}}" * ("?" in x.shape)


def formed(graph, result, op):
    graph.lines = ["%first = arith.constant 0 : index", f"%rows = tensor.dim %in0, %first : {graph.inputs[0].type}"]
    graph.lines.append(f"%formed = {op}")
    result.name = "%formed"
    return graph.source(result)


def with_loads(graph, result):
    """A dispatch's operands and type, its parameters, and its body. A dynamic size is the first input's first."""

    def whole(x, access):
        zeros, sizes = [0] * len(x.shape), str([*x.shape]).replace("'?'", "%count")
        of = sized(x, f"!iree_tensor_ext.dispatch.tensor<{access}:TYPE>", "%count")
        return f"offsets = {zeros}, sizes = {sizes}, strides = {[1] * len(zeros)}", of

    parameters, lines = [], []
    for x in graph.inputs:
        window, of = whole(x, "readonly")
        parameters.append(f"{x.name}_bound: {of.split('{')[0]}")
        lines.append(f"{x.name} = iree_tensor_ext.dispatch.tensor.load {x.name}_bound, {window} : {of} -> {x.type}")
    window, of = whole(result, "writeonly")
    parameters += ["%count: index", f"%to: {of.split('{')[0]}"]
    store = f"iree_tensor_ext.dispatch.tensor.store {result.name}, %to, {window} : {result.type} -> {of}"
    names, types = ", ".join(x.name for x in graph.inputs), ", ".join(map(sized, graph.inputs))
    call = f"({names}, %rows) : ({types}, index) -> {sized(result)}"
    inside = ", ".join(parameters), "\n".join([*lines, *graph.lines, store])
    return call, *(text.replace("%in", "%loaded") for text in inside)


def in_workgroups(graph, result):
    call, parameters, body = with_loads(graph, result)
    return formed(graph, result, f"flow.dispatch.workgroups{call} = ({parameters}) {{ {body}\n flow.return }}")


def in_executable(graph, result):
    call, parameters, body = with_loads(graph, result)
    executable = f"""flow.executable private @own {{
      flow.executable.export public @work as("entry") workgroups() -> (index, index, index) {{
        %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()  flow.return %x, %y, %z : index, index, index
      }}
      builtin.module {{ func.func @work({parameters}) {{ {body}\n return }} }}
    }}"""
    return formed(graph, result, f"flow.dispatch @own::@entry{call}") + executable


def in_stream_executable(graph, result):
    text = in_executable(graph, result).replace("flow.executable", "stream.executable")
    text = text.replace("flow.return %x", "stream.return %x").replace('@work as("entry")', "@entry")
    parameters = re.search(r"@work\((.*?)\) \{", text)
    bound = r"(%\w+): (!iree_tensor_ext\S+>>)"
    subspans = ["%start = arith.constant 0 : index"] + [
        f"{name} = stream.binding.subspan {name}_bytes[%start] : !stream.binding -> {of}" + "{%count}" * ("?" in of)
        for name, of in re.findall(bound, parameters[1])
    ]
    bindings = re.sub(bound, r"\1_bytes: !stream.binding", parameters[1])
    return text.replace(parameters[0], f"@entry({bindings}) {{ " + "\n".join(subspans))


each_form = pytest.mark.parametrize("form", [in_region, in_workgroups, in_executable, in_stream_executable])


@each_form
def test_a_pack_may_pad(tmp_path, form):
    graph = Graph()
    x, seven = graph.input("13x21xf32"), graph.define("arith.constant 7.0 : f32")
    tiles = graph.empty([2, 6, 8, 4], "f32")
    pack = f"linalg.pack {x.name} padding_value({seven} : f32) inner_dims_pos = [0, 1] inner_tiles = [8, 4]"
    compare(tmp_path, form(graph, graph.op(f"{pack} into {tiles.name} : {x.type} ->", tiles.shape, "f32")))


@each_form
def test_a_softmax_may_be_long(tmp_path, form):
    graph = Graph()
    compare(tmp_path, form(graph, graph.softmax(graph.input("1x40000xf32"))))


def test_a_region_may_count_its_workgroups(tmp_path):
    graph = Graph()
    count = """count() -> (index, index, index) {
        %n = arith.constant 1 : index  flow.return %n, %n, %n : index, index, index }"""
    compare(tmp_path, in_region(graph, graph.softmax(graph.input("1x40000xf32")), count))


@each_form
def test_operands_may_be_many(tmp_path, form):
    graph = Graph()
    x = graph.input("8x48xf32")
    for at in range(30):
        x = graph.map("arith.addf" if at % 2 else "arith.maximumf", x, graph.input("8x48xf32"))
    compare(tmp_path, form(graph, x))


@each_form
def test_a_dispatch_that_fits_stays_one(tmp_path, form):
    graph = Graph()
    x = graph.softmax(graph.map("arith.addf", graph.input("8x64xf32"), graph.input("8x64xf32")))
    source = form(graph, x).replace("return %formed", f"%y = math.tanh %formed : {x.type}  return %y")
    assert len(compare(tmp_path, source).dispatches) == 2


def row_sums(graph, x, body="%r = arith.addf %sum, %a : f32"):
    return graph.generic("ij->i", body, x)


def reshaped_between(graph):
    x = graph.elementwise(TANH, graph.input("32x4x12xf32"))
    x = graph.op(f"tensor.collapse_shape {x.name} [[0, 1], [2]] : {x.type} into", [128, 12], "f32")
    return row_sums(graph, graph.op(f"tensor.extract_slice {x.name}[3, 0][9, 8][2, 1] : {x.type} to", [9, 8], "f32"))


def inserted(graph):
    x, part = graph.input("32x48xf32"), graph.input("8x16xf32")
    insert = f"tensor.insert_slice {part.name} into {x.name}[1, 2][8, 16][1, 1] : {part.type} into"
    return graph.op(insert, x.shape, "f32")


def reversed_rows(graph):
    x = graph.input("32x48xf32")
    body = f"""%i = linalg.index 0 : index  %j = linalg.index 1 : index  %last = arith.constant 47 : index
        %k = arith.subi %last, %j : index  %r = tensor.extract {x.name}[%i, %k] : {x.type}"""
    return graph.elementwise(body, x)


def ordered_sums(graph):
    return row_sums(graph, graph.input("32x8xf32"), "%r = arith.subf %a, %sum : f32")


def idle_sums(graph):
    return graph.generic("i,ij->i", "%r = arith.addf %sum, %a : f32", graph.input("32xf32"), graph.input("32x8xi8"))


def numbered_rows(graph):
    body = """%n = linalg.index 0 : index  %i = arith.index_cast %n : index to i32
        %f = arith.sitofp %i : i32 to f32  %r = arith.addf %a, %f : f32"""
    return graph.elementwise(body, graph.input("?x80xf32"))


def much_code(graph):
    x = graph.input("32x80xf32")
    for op in ["sin", "tanh", "erf", "atan"] * 5:
        x = graph.elementwise(f"%r = math.{op} %a : f32", x)
    return x


@pytest.mark.parametrize(
    "build", [reshaped_between, inserted, reversed_rows, ordered_sums, idle_sums, numbered_rows, much_code]
)
def test_a_dispatch_is_opened_for_a_rewrite(tmp_path, build):
    graph = Graph()
    reference = graph.source(x := build(graph))
    compare(tmp_path, in_workgroups(graph, x), reference=reference)


def test_an_opened_executable_may_call_a_function(tmp_path):
    graph = Graph()
    reference = graph.source(x := graph.softmax(graph.elementwise(TANH, graph.input("1x40000xf32"))))
    function = f"func.func private @tanh(%a: f32) -> f32 {{ {TANH}  return %r : f32 }}"
    source = in_executable(graph, x).replace(TANH, "%r = func.call @tanh(%a) : (f32) -> f32")
    compare(tmp_path, source.replace("builtin.module {", f"builtin.module {{ {function}"), reference=reference)


@pytest.mark.parametrize("device", ["npu", "cpu"])
def test_a_dispatch_stays_on_the_device_of_its_affinity(tmp_path, device):
    graph = Graph()
    x = graph.softmax(graph.input("1x40000xf32"))
    affinity = f"%rows) {{stream.affinity = #hal.device.promise<@{device}>}} :"
    source = in_executable(graph, x).replace("%rows) :", affinity)
    devices = ["--iree-hal-target-device=cpu=local", "--iree-hal-target-device=npu=amdxdna", LLVM_CPU[1]]
    devices += ["--iree-hal-local-target-device-backends=llvm-cpu", "--iree-amdaie-cpu-fallback=false"]
    with_plugin("iree-compile", "-", *devices, "-o", tmp_path / "m.vmfb", stdin=source)
    assert (b"AMDAIEPL" in (tmp_path / "m.vmfb").read_bytes()) == (device == "npu")
    np.save(tmp_path / "x.npy", row := graph.rng.normal(size=(1, 40000)).astype("f4"))
    run = [f"--module={tmp_path}/m.vmfb", f"--input=@{tmp_path}/x.npy", f"--output=@{tmp_path}/y.npy"]
    run += [f"--executable_plugin={library('runtime')}", *["--device=local-sync"] * 2]
    tool("iree-run-module", *run, env={"AMDAIE_DEVICE": "sim"})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.exp(row) / np.exp(row).sum(), rtol=1e-4)


def padded_layers(batch):
    graph = Graph()
    x = graph.convolution(graph.pad(graph.input(f"{batch}x8x14x14xf32")), graph.input("16x8x3x3xf32"))
    return graph, graph.max_pool(graph.pad(graph.convolution(graph.pad(x), graph.weights(8, 16, 3, 3))))


@pytest.mark.parametrize("batch", [1, "?"])
@each_form
def test_a_dispatch_may_pad(tmp_path, form, batch):
    """llvm-cpu needs the ops outside a dispatch."""
    graph, x = padded_layers(batch)
    reference = graph.source(x)
    compare(tmp_path, form(graph, x), reference=reference, extents=(1, 3)).assert_unstaged()


@pytest.mark.parametrize(
    "flag",
    [
        "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",
        "--iree-dispatch-creation-enable-fuse-padding-into-linalg-producer-ops",
        "--iree-flow-enable-pad-handling",
    ],
)
def test_iree_may_keep_pads_for_its_dispatches(tmp_path, flag):
    graph, x = padded_layers(1)
    compare(tmp_path, graph.source(x), flag).assert_unstaged()


IN_PLACE = """
!both = !iree_tensor_ext.dispatch.tensor<readwrite:tensor<6x4x16xf32>>
func.func @main(%x: tensor<6x4x16xf32>, %at: tensor<i32>) -> tensor<6x4x16xf32> {
  %given = tensor.extract %at[] : tensor<i32>  %row = arith.index_cast %given : i32 to index
  %r = flow.dispatch.workgroups(%x, %row) : (tensor<6x4x16xf32>, index) -> %x = (%all: !both, %from: index) {
    %part = iree_tensor_ext.dispatch.tensor.load %all, offsets = [%from, 1, 2], sizes = [1, 2, 6], strides = [1, 1, 2]
        : !both -> tensor<2x6xf32>
    %seven = arith.constant 7.0 : f32
    %padded = tensor.pad %part low[1, 4] high[1, 6] { ^bb0(%i: index, %j: index): tensor.yield %seven : f32 }
        : tensor<2x6xf32> to tensor<4x16xf32>
    iree_tensor_ext.dispatch.tensor.store %padded, %all, offsets = [5, 0, 0], sizes = [1, 4, 16], strides = [1, 1, 1]
        : tensor<4x16xf32> -> !both
    flow.return
  }
  return %r : tensor<6x4x16xf32>
}"""


def test_an_opened_dispatch_keeps_what_it_does_not_store(tmp_path):
    program = Program(tmp_path, IN_PLACE)
    program.compile()
    program.draw_inputs(bounds={1: (3, 4)})
    want = program.inputs[0].read(tmp_path / "in0.bin").reshape(6, 4, 16)
    want[5] = np.pad(want[3, 1:3, 2:14:2], [(1, 1), (4, 6)], constant_values=7)
    np.testing.assert_array_equal(program.run("aie")[0], want.ravel())


DYNAMIC_TILES = """
func.func @main(%x: tensor<13x21xi32>, %like: tensor<?xi32>) -> (tensor<13x21xi32>, tensor<4xi32>) {
  %first = arith.constant 0 : index  %rows = arith.constant 13 : index  %seven = arith.constant 7 : i32
  %tile = tensor.dim %like, %first : tensor<?xi32>  %count = arith.ceildivui %rows, %tile : index
  %tiles = tensor.empty(%count, %tile) : tensor<?x6x?x4xi32>
  %packed = linalg.pack %x padding_value(%seven : i32) inner_dims_pos = [0, 1] inner_tiles = [%tile, 4]
      into %tiles : tensor<13x21xi32> -> tensor<?x6x?x4xi32>
  %kept = iree_tensor_ext.compute_barrier.end %packed : tensor<?x6x?x4xi32>{%count, %tile} -> tensor<?x6x?x4xi32>
  %zeros = arith.constant dense<0> : tensor<4xi32>
  %sums = linalg.reduce { arith.addi } ins(%kept : tensor<?x6x?x4xi32>) outs(%zeros : tensor<4xi32>)
      dimensions = [0, 1, 2]
  %empty = tensor.empty() : tensor<13x21xi32>
  %back = linalg.unpack %kept inner_dims_pos = [0, 1] inner_tiles = [%tile, 4]
      into %empty : tensor<?x6x?x4xi32> -> tensor<13x21xi32>
  return %back, %sums : tensor<13x21xi32>, tensor<4xi32>
}"""


def test_inner_tiles_may_be_dynamic(tmp_path):
    """llvm-cpu cannot compile it."""
    program = Program(tmp_path, DYNAMIC_TILES)
    program.compile()
    for tile in (1, 8, 16):
        program.draw_inputs(tile)
        x = program.inputs[0].read(tmp_path / "in0.bin")
        padded = np.pad(x.reshape(13, 21), [(0, -13 % tile), (0, 3)], constant_values=7)
        back, sums = program.run("aie")
        np.testing.assert_array_equal(back, x)
        np.testing.assert_array_equal(sums, padded.reshape(-1, 4).sum(0, dtype="i4"))


@pytest.mark.parametrize("flag", ["--iree-opt-data-tiling", "--iree-dispatch-creation-data-tiling"])
def test_data_tiling_leaves_a_product_on_the_npu(tmp_path, flag):
    graph = Graph()
    factors = [graph.input("13x21xf32"), graph.input("21x37xf32")]
    compare(tmp_path, graph.source(graph.named("matmul", factors, graph.fill([13, 37], "f32"))), flag)
