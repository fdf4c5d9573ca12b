"""Whole functions in one command: what is chained, what the host copies, and what the report and the profile say."""

import json

import numpy as np
import pytest
from harness import AMD_AIE, LLVM_CPU, Program, compare, library, matmul, tool, with_plugin
from networks import Graph
from test_limits import in_python

SQUARE = "tensor<32x32xi32>"
LOST_STATE = {"AMDAIE_JITTER": 3}


def product(name, a, b):
    return f"""%zero{name} = arith.constant dense<0> : {SQUARE}
      %{name} = linalg.matmul ins({a}, {b} : {SQUARE}, {SQUARE}) outs(%zero{name} : {SQUARE}) -> {SQUARE}"""


def function(arguments, body, *results):
    parameters, types = ", ".join(f"%{name}: {SQUARE}" for name in arguments), ", ".join([SQUARE] * len(results))
    return f"func.func @main({parameters}) -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types}\n}}"


def perceptron(layers, rows="48"):
    graph = Graph()
    x = graph.input(f"{rows}x64xf32")
    for _ in range(layers):
        hidden = graph.elementwise(
            "%r = math.tanh %a : f32", graph.contract("mk,kn->mn", x, graph.weights(64, 96, fan_in=64))
        )
        x = graph.map("arith.addf", x, graph.contract("mk,kn->mn", hidden, graph.weights(96, 64, fan_in=96)))
    return graph.source(x)


@pytest.mark.usefixtures("each_device")
def test_a_network_is_one_command_and_the_host_copies_only_the_callers_tensors(tmp_path):
    program = compare(tmp_path, perceptron(3)).program
    profile, [main] = program.profile(), program.report()["functions"]
    assert (profile["commands"], len(profile["launches"]), profile["host_copied_bytes"]) == (1, 6, 2 * 48 * 64 * 4)
    assert (main["name"], main["commands"], main["cpu_dispatches"]) == ("main", 1, 0)
    assert main["predicted_us"] == pytest.approx(profile["warm_us"], rel=0.15)
    assert profile["total_us"] == pytest.approx(profile["setup_us"] + profile["warm_us"])
    assert profile["warm_us"] == pytest.approx(sum(profile[f"{x}_us"] for x in ("work", "change", "command", "host")))
    assert {dispatch["staged_bytes"] for dispatch in program.report()["dispatches"]} == {0}
    for kind in ("profile", "report"):
        assert "changes of design" in tool("amdaie", "explain", tmp_path / f"aie.{kind}.json").stdout

    chained = program.run("aie")
    for environment in ({"AMDAIE_RELOAD": 1}, LOST_STATE, {"AMDAIE_NO_PACKETS": 1}):
        np.testing.assert_array_equal(program.run("aie", env=environment), chained)
    assert program.profile()["change_us"] > profile["change_us"]
    program.compile("--iree-amdaie-chain=false", name="apart")
    np.testing.assert_array_equal(program.run("apart", env=LOST_STATE), chained)
    assert program.profile("apart")["commands"] == program.report("apart")["functions"][0]["commands"] == 6


@pytest.mark.usefixtures("each_device")
def test_a_program_that_runs_again_is_not_written_again(tmp_path):
    launches = compare(tmp_path, perceptron(3), env={"AMDAIE_NO_PACKETS": 1}).launches
    whole, _, _, again, *_ = (launch["change_cycles"] for launch in launches)
    assert again < whole / 3


def test_narrow_designs_are_loaded_side_by_side(tmp_path):
    graph = Graph()
    x = graph.input("4x4x4x32xf32")
    for loops, op in [("ijkl->jkl", "addf"), ("jkl->kl", "maximumf"), ("kl->l", "mulf")]:
        x = graph.generic(loops, f"%r = arith.{op} %sum, %a : f32", x)
    first, second, _ = compare(tmp_path, graph.source(x), "--iree-amdaie-target-device=npu4").launches
    assert first["change_cycles"] > 10 * second["change_cycles"]


def test_dynamic_extents_are_one_command_without_a_prediction(tmp_path):
    program = compare(tmp_path, perceptron(2, "?"), env=LOST_STATE, extents=(100, 1)).program
    [main] = program.report()["functions"]
    assert (program.profile()["commands"], main["commands"], main["predicted_us"]) == (1, 1, None)


def test_the_payload_grows_with_designs_and_not_with_their_calls(tmp_path):
    def size(count):
        steps = [product(f"x{at + 1}", f"%x{at}", "%w") for at in range(count)]
        Program(tmp_path, function(["x0", "w"], "\n".join(steps), f"%x{count}")).compile()
        return (tmp_path / "aie.vmfb").stat().st_size

    assert size(100) - size(10) < 90 * 100


@pytest.mark.parametrize("device", ["local-task", "local-sync"])
def test_more_arguments_and_results_than_a_dispatch_can_bind(tmp_path, device):
    count, rows = 70, "tensor<?x32xi32>"
    parameters = ", ".join(f"%in{at}: {rows}" for at in range(count))
    sums = "\n".join(f"%out{at} = arith.addi %in{at}, %in{(at + 1) % count} : {rows}" for at in range(count))
    results, types = ", ".join(f"%out{at}" for at in range(count)), ", ".join([rows] * count)
    program = Program(
        tmp_path, f"func.func @main({parameters}) -> ({types}) {{\n{sums}\nreturn {results} : {types}\n}}"
    )
    program.compile()
    program.draw_inputs(40)
    inputs = [tensor.read(tmp_path / f"in{at}.bin") for at, tensor in enumerate(program.inputs)]
    np.testing.assert_array_equal(program.run("aie", f"--device={device}"), np.add(inputs, inputs[1:] + inputs[:1]))
    assert program.profile()["commands"] == 1


def test_parameters_are_sent_once_whatever_their_number(tmp_path):
    count, rng = 40, np.random.default_rng(0)
    weights = rng.integers(-100, 100, (count, 32, 32), dtype="i4")
    archive = pytest.importorskip("iree.runtime").ParameterIndex()
    for at in range(count):
        archive.add_buffer(f"w{at}", weights[at])
    archive.create_archive_file(str(tmp_path / "w.irpa"))
    parameters = "\n".join(
        f'util.global private @w{at} = #flow.parameter.named<"m"::"w{at}"> : {SQUARE}' for at in range(count)
    )
    steps = [
        f"%w{at} = util.global.load @w{at} : {SQUARE}\n" + product(f"x{at + 1}", f"%x{at}", f"%w{at}")
        for at in range(count)
    ]
    program = Program(tmp_path, parameters + function(["x0"], "\n".join(steps), f"%x{count}"))
    program.compile()
    program.draw_inputs()
    expected = program.inputs[0].read(tmp_path / "in0.bin").reshape(32, 32)
    for layer in weights:
        expected = expected @ layer
    np.testing.assert_array_equal(program.run("aie", f"--parameters=m={tmp_path}/w.irpa"), [expected.ravel()])
    assert (program.profile()["commands"], program.profile()["host_copied_bytes"]) == (1, 2 * 32 * 32 * 4)


@pytest.mark.usefixtures("each_device")
def test_a_tensor_that_is_also_staged_crosses_once(tmp_path):
    """The maximum reads the rows as they are, and the sum of exponentials needs them padded."""
    graph = Graph()
    x = graph.input("8x1500xf32")
    tops = graph.generic("ij->i", "%r = arith.maximumf %sum, %a : f32", x)
    source = graph.source(graph.contract("i,ij->j", tops, graph.softmax(x)))
    assert compare(tmp_path, source).program.profile()["host_copied_bytes"] == 4 * (8 * 1500 + 1500)


def test_a_tensor_that_is_staged_in_two_ways_crosses_once(tmp_path):
    graph = Graph()
    x = graph.input("?x37xf32")
    tops = graph.generic("kn->n", "%r = arith.maximumf %sum, %a : f32", x)
    body = "%t = arith.subf %a, %b : f32  %e = math.exp %t : f32  %r = arith.addf %sum, %e : f32"
    sums = graph.generic("kn,n->n", body, x, tops)
    source = graph.source(sums)
    profile = compare(tmp_path, source, extents=[300]).program.profile()
    assert (profile["commands"], profile["host_copied_bytes"]) == (1, 4 * (300 * 37 + 37))


def test_a_tensor_that_is_read_in_parts_and_whole_crosses_once(tmp_path):
    graph = Graph()
    x = graph.input("256x64xf32")
    left = graph.op(f"tensor.extract_slice {x.name}[0, 0] [256, 32] [1, 1] : {x.type} to", [256, 32], "f32")
    tops = graph.generic("mk->m", "%r = arith.maximumf %sum, %a : f32", left)
    profile = compare(tmp_path, graph.source(graph.contract("m,mn->n", tops, x))).program.profile()
    assert profile["host_copied_bytes"] == 4 * (256 * 64 + 64)


def test_fills_and_copies_between_dispatches_are_in_the_command(tmp_path):
    body = f"""{product("x", "%a", "%b")}
      %top = tensor.extract_slice %x[0, 0] [24, 32] [1, 1] : {SQUARE} to tensor<24x32xi32>
      %nine = arith.constant -9 : i32
      %padded = tensor.pad %top low[3, 0] high[5, 0] {{ ^bb0(%m: index, %n: index): tensor.yield %nine : i32 }}
          : tensor<24x32xi32> to {SQUARE}
      {product("y", "%padded", "%x")}"""
    profile = compare(tmp_path, function("ab", body, "%y"), env=LOST_STATE).program.profile()
    assert (profile["commands"], profile["host_copied_bytes"]) == (1, 3 * 32 * 32 * 4)


def gather(name, table):
    return f"""%empty{name} = tensor.empty() : {SQUARE}
      %{name} = linalg.generic {{indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m, n)>],
          iterator_types = ["parallel", "parallel"]}} ins({table} : {SQUARE}) outs(%empty{name} : {SQUARE}) {{
      ^bb0(%element: i32, %unused: i32):
        %mask = arith.constant 31 : i32
        %low = arith.andi %element, %mask : i32
        %row = linalg.index 0 : index
        %column = arith.index_cast %low : i32 to index
        %taken = tensor.extract {table}[%row, %column] : {SQUARE}
        linalg.yield %taken : i32
      }} -> {SQUARE}"""


def sort(name, rows):
    return f"""%empty{name} = tensor.empty() : {SQUARE}
      %{name} = iree_linalg_ext.sort dimension(1) ins({rows} : {SQUARE}) outs(%empty{name} : {SQUARE}) {{
      ^bb0(%left: i32, %right: i32):
        %ordered = arith.cmpi sle, %left, %right : i32
        iree_linalg_ext.yield %ordered : i1
      }} -> {SQUARE}"""


def test_only_what_a_cpu_dispatch_uses_crosses_to_the_host(tmp_path):
    steps = [product("x", "%a", "%a"), product("y", "%x", "%x"), product("z", "%y", "%x"), sort("g", "%z")]
    steps += [product("u", "%g", "%g"), product("v", "%u", "%g")]
    program = compare(tmp_path, function("a", "\n".join(steps), "%v"), fallback=True, env=LOST_STATE).program
    [main], profile = program.report()["functions"], program.profile()
    assert (main["commands"], main["cpu_dispatches"]) == (2, 1)
    assert (profile["commands"], profile["host_copied_bytes"]) == (2, 4 * 32 * 32 * 4)


def test_a_cpu_dispatch_that_needs_nothing_from_the_npu_cuts_no_chain(tmp_path):
    steps = [product("x", "%a", "%a"), product("y", "%x", "%x"), gather("g", "%b"), product("z", "%g", "%y")]
    steps += [product("u", "%g", "%z")]
    assert compare(tmp_path, function("ab", "\n".join(steps), "%u"), fallback=True).program.profile()["commands"] == 1


def test_a_loop_in_the_host_is_a_command_for_each_trip(tmp_path):
    body = f"""%first = arith.constant 0 : index
      %step = arith.constant 1 : index
      %trips = arith.constant 5 : index
      %r = scf.for %trip = %first to %trips step %step iter_args(%x = %a) -> {SQUARE} {{
        {product("y", "%x", "%b")}
        {product("z", "%y", "%x")}
        scf.yield %z : {SQUARE}
      }}"""
    program = compare(tmp_path, function("ab", body, "%r"), env=LOST_STATE).program
    [main] = program.report()["functions"]
    assert program.profile()["commands"] == main["commands"] == 5
    assert main["predicted_us"] > 5 * 80


def test_a_result_is_written_into_the_callers_storage(tmp_path):
    program = Program(tmp_path, function("ab", product("x", "%a", "%b") + "\n" + product("y", "%x", "%b"), "%y"))
    text = program.source.read_text().replace(") ->", ", %out: !hal.buffer {iree.abi.output = 0 : index}) ->", 1)
    program.compile_for_cpu()
    program.source.write_text(text)
    program.compile()
    program.draw_inputs()
    np.testing.assert_array_equal(program.run("aie", "--input=&32x32xi32"), program.run("cpu"))
    assert program.profile()["commands"] == 1


def test_initializers_are_set_up(tmp_path):
    initializer = f"""util.global private @w : {SQUARE}
      util.initializer {{
        %seed = util.unfoldable_constant dense<3> : {SQUARE}
        {product("w", "%seed", "%seed")}
        util.global.store %w, @w : {SQUARE}
        util.return
      }}"""
    body = f"%w = util.global.load @w : {SQUARE}\n%y = arith.muli %w, %a : {SQUARE}"
    program = compare(tmp_path, initializer + function("a", body, "%y"), "--iree-opt-const-eval=false").program
    profile, report = program.profile(), program.report()
    assert [launch["is_setup"] for launch in profile["launches"]] == [True, False]
    assert (profile["commands"], profile["change_us"], report["initializers"]["commands"]) == (1, 0, 1)
    summary = with_plugin("iree-compile", program.source, AMD_AIE, "--iree-opt-const-eval=false", "-o", "/dev/null")
    assert "1 of 1 dispatches" in summary.stderr and "initializers run 1 dispatch once" in summary.stderr


@pytest.mark.parametrize("case", ["warm", "sizes", "reload", "state", "devices"])
def test_calls_in_one_process(tmp_path, case):
    jitter = LOST_STATE if case == "state" else {}
    in_python("calls.py", case, AMDAIE_PROFILE=tmp_path / "profile.json", **jitter)


@pytest.mark.parametrize("variable", ["AMDAIE_PROFILE", "AMDAIE_TRACE"])
def test_a_failed_run_leaves_an_old_record(tmp_path, variable):
    program, record = compare(tmp_path, function("a", product("x", "%a", "%a"), "%x")).program, tmp_path / "old.json"
    record.write_text("old")
    program.launch("aie", env={variable: record, "AMDAIE_MACHINE": "strix"}, status=1)
    assert record.read_text() == "old"
    (tmp_path / "link.json").symlink_to(record)
    program.launch("aie", env={variable: tmp_path / "link.json"})
    assert json.loads(record.read_text()) and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("first", "second", "element", "result"),
    [("muli", "addi", "i32", 18), ("muli", "muli", "i32", 81), ("mulf", "mulf", "f64", 81)],
    ids=["another dispatch", "the same", "a fallback"],
)
def test_an_npu_device_beside_a_cpu_device(tmp_path, first, second, element, result):
    row = f"tensor<64x{element}>"
    source = f"""func.func @f(%x: {row}) -> {row} {{
      %s = arith.{first} %x, %x : {row}
      %t = flow.tensor.transfer %s : {row} to #hal.device.promise<@b>
      %d = arith.{second} %t, %t : {row}
      %r = flow.tensor.transfer %d : {row} to #hal.device.promise<@a>
      return %r : {row}
    }}"""
    devices = ["--iree-hal-target-device=a=amdxdna", "--iree-hal-target-device=b=local", LLVM_CPU[1]]
    devices += ["--iree-hal-local-target-device-backends=llvm-cpu", "--iree-input-demote-f64-to-f32=false"]
    with_plugin("iree-compile", "-", *devices, "-o", tmp_path / "m.vmfb", stdin=source)
    arguments = [f"--module={tmp_path}/m.vmfb", f"--executable_plugin={library('runtime')}", f"--input=64x{element}=3"]
    done = tool("iree-run-module", *arguments, *["--device=local-sync"] * 2, env={"AMDAIE_DEVICE": "sim"})
    assert f"64x{element}=" + " ".join([str(result)] * 64) in done.stdout


@pytest.mark.parametrize("phase", ["input", "abi", "preprocessing", "stream", "executable-targets"])
def test_a_resumed_compilation_has_its_flags_its_chains_and_its_report(tmp_path, phase):
    program = Program(tmp_path, perceptron(1))
    flags = ["--iree-amdaie-target-device=npu4", "--iree-amdaie-precision=bf16", "--iree-amdaie-report=/dev/null"]
    whole = program.compile(*flags[:2]), program.report()["functions"]
    program.source.write_text(
        with_plugin("iree-compile", program.source, AMD_AIE, *flags, f"--compile-to={phase}").stdout
    )
    assert (program.compile(f"--compile-from={phase}"), program.report()["functions"]) == whole


def test_a_report_that_comes_too_late_is_warned_of(tmp_path):
    hal = with_plugin("iree-compile", "-", AMD_AIE, "--compile-to=hal", stdin=matmul(32, 32, 32, "i8", "i32")).stdout
    flags = ["--compile-from=hal", f"--iree-amdaie-report={tmp_path}/report.json", "-o", "/dev/null"]
    assert "writes nothing" in with_plugin("iree-compile", "-", *flags, stdin=hal).stderr
