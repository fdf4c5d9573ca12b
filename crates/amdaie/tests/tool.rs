//! `sim`, `disasm` and `explain`, as a user runs them.

use std::process::Command;

use aie_arch::{
    Bundle, Bytes, Channel, Descriptor, DescriptorId, Device, MasterConfig, Port, Register, ShimMux, SlaveConfig, Task,
    Tile, TileKind, Words,
};
use aie_image::elf::CoreElf;
use aie_image::{Op, Patch, Sync, Transaction, Write, pdi};
use aie_isa::Isa;
use tempfile::TempDir;

const SHIM: Tile = Tile::shim(0);
const CHANNELS: [Channel; 2] = [Channel::mm2s(0), Channel::s2mm(0)];

struct Folder(TempDir);

fn program() -> Vec<u8> {
    Isa::aie2().assemble("movxm r3, #1234\ndone").unwrap()
}

impl Folder {
    /// Holds a program that copies `in` to `out` through a memory tile's switch.
    fn new() -> Folder {
        let word = |tile, register: Register, value| Write::Word { address: register.address(tile).unwrap(), value };
        let [sender, receiver] = CHANNELS.map(|channel| TileKind::Shim.dma_port(channel));
        let [south, north] = [Bundle::South, Bundle::North].map(|bundle| Port::new(bundle, 0));
        let mut image = vec![Write::bytes(Register::Program(Bytes(0)).address(Tile::core(0, 0)).unwrap(), &program())];
        for (tile, from, to) in [(SHIM, sender, north), (Tile::memory(0), south, south), (SHIM, north, receiver)] {
            let source = MasterConfig::Circuit { slave: tile.kind().slave_position(from).unwrap() };
            image.push(word(tile, Register::Slave(from), SlaveConfig::Circuit.encode()));
            image.push(word(tile, Register::Master(to), source.encode()));
        }
        image.extend(CHANNELS.map(ShimMux::of).map(|mux| word(SHIM, mux.register, mux.dma_bits())));

        let mut ops: Vec<Op> = Vec::new();
        for (id, channel) in (0..).zip(CHANNELS) {
            let address = Register::Descriptor(DescriptorId(id), 0).address(SHIM).unwrap();
            let task = Task { first: DescriptorId(id), runs: 1, issue_token: true };
            ops.push(
                Write::Block { address, words: Descriptor::linear(0, Words(2)).encode(TileKind::Shim).unwrap() }.into(),
            );
            ops.push(Op::Patch(Patch { address: address + 4, buffer: id.into(), offset: 0 }));
            ops.push(word(SHIM, Register::ChannelQueue(channel), task.encode().unwrap()).into());
        }
        ops.push(Op::Sync(Sync::one(SHIM, CHANNELS[1])));

        let folder = Folder(TempDir::new().unwrap());
        folder.write("copy.pdi", pdi::write(&image));
        folder.write("copy.bin", Transaction::new(Device::NPU1, ops).to_bytes());
        folder.write("in", "12345678");
        folder.write("out", "........");
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.0.path().join(name)).unwrap()
    }

    /// Runs a line of variables and arguments, and checks its success and that it prints each of `phrases`.
    #[track_caller]
    fn check(&self, line: &str, succeeds: bool, phrases: &[&str]) {
        let (variables, arguments): (Vec<_>, Vec<_>) = line.split(' ').partition(|word| word.starts_with("AMDAIE_"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_amdaie"));
        command.current_dir(self.0.path()).env_clear().envs(variables.iter().filter_map(|word| word.split_once('=')));
        let output = command.args(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.success(), succeeds, "{text}");
        assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
    }
}

const SIM: &str = "sim copy.pdi copy.bin --buffer in --buffer out";

#[test]
fn sim_saves_a_buffer_a_profile_and_a_trace() {
    let folder = Folder::new();
    let line = format!("AMDAIE_TRACE=t.json {SIM} --output 1=result --machine phoenix --profile p.json");
    folder.check(&line, true, &["us modelled on phoenix"]);
    assert_eq!((folder.read("result"), folder.read("out")), (b"12345678".to_vec(), b"........".to_vec()));
    let json = |name| serde_json::from_slice::<serde_json::Value>(&folder.read(name)).unwrap();
    assert_eq!(json("p.json")["launches"][0]["dram_bytes"], 16);
    assert!(json("t.json")["traceEvents"].as_array().unwrap().len() > 8);
}

#[test]
fn sim_names_the_cause_of_each_failure() {
    let folder = Folder::new();
    folder.write("short.pdi", &folder.read("copy.pdi")[..0x160]);
    folder.check("sim short.pdi copy.bin", false, &["short.pdi", "at offset 0x150", "cut short"]);
    folder.check("sim copy.pdi absent", false, &["cannot read absent"]);
    folder.check("sim copy.pdi copy.bin --buffer in", false, &["buffer 1, but the launch has 1"]);
    folder.check(&format!("{SIM} --output 2=x"), false, &["--output names buffer 2"]);
    folder.check(&format!("{SIM} --machine strix"), false, &["npu1_4col", "npu4"]);
    folder.check(&format!("{SIM} --device npu4"), false, &["is for npu1_4col, but the device is npu4"]);
    folder.check(&format!("AMDAIE_MACHINE=zen {SIM}"), false, &["unknown machine `zen`"]);
    folder.check(&format!("AMDAIE_JITTER=x {SIM}"), false, &["AMDAIE_JITTER is `x`"]);
    folder.check(&format!("AMDAIE_CHECK=1 {SIM}"), false, &["[token-route]"]);
}

#[test]
fn disasm_lists_each_kind_of_file() {
    let folder = Folder::new();
    folder.check("disasm copy.pdi", true, &["core (0, 2)", "movxm r3, #1234", "switch master north 0", "from south 3"]);
    folder.check("disasm copy.bin", true, &["descriptor 1: 2 words at 0x0", "token from S2MM 0 of shim (0, 0)"]);
    folder.write("core.elf", CoreElf { chip: Device::NPU1.chip(), program: program() }.to_bytes());
    folder.check("disasm core.elf", true, &["movxm r3, #1234"]);
    folder.write("short.bin", &folder.read("copy.bin")[..40]);
    folder.check("disasm short.bin", false, &["at offset 0x20"]);
}

#[test]
fn explain_names_each_bottleneck_and_escapes_the_picture() {
    let folder = Folder::new();
    let core = |busy| serde_json::json!([{"column": 1, "row": 2, "busy_cycles": busy, "bank_stalls": 0, "multiplies": 100, "macs": 1}]);
    let link = serde_json::json!([{"from": {"column": 1, "row": 1}, "to": {"column": 1, "row": 2}, "streams": 2}]);
    let launches = serde_json::json!([
        {"name": "a<b>&", "cycles": 2000, "time_us": 200.0, "dram_cycles": 1000, "core_use": core(1800), "links": link},
        {"name": "wide", "cycles": 1000, "time_us": 100.0, "dram_cycles": 700, "core_use": core(300)},
        {"name": "tiny", "cycles": 10, "time_us": 1.0},
    ]);
    let profile = serde_json::json!({"device": "npu1", "machine": "phoenix", "total_us": 541.0, "launches": launches});
    folder.write("p.json", profile.to_string());
    folder.check("explain p.json --svg a.svg", true, &["cores (90% busy)", "DRAM (70% busy)", "launch cost (80 us)"]);
    let svg = String::from_utf8(folder.read("a.svg")).unwrap();
    assert!(svg.contains(">a&lt;b&gt;&amp;<") && svg.contains(">90% busy<") && svg.contains("<line class=\"route\""));
    folder.check("explain p.json --svg a.svg --launch absent", false, &["no launch named `absent`"]);
}

#[test]
fn explain_shows_a_report_and_refuses_other_files() {
    let folder = Folder::new();
    let dispatches = serde_json::json!({"dispatches": [
        {"name": "mm", "kind": "contraction", "placement": "npu", "predicted_cycles": 77, "plan": {"bottleneck": "DRAM"}},
        {"name": "sort", "kind": "other", "placement": "cpu", "reason": "it sorts", "macs": null},
    ]});
    folder.write("r.json", dispatches.to_string());
    folder.check("explain r.json", true, &["77  DRAM", "it sorts"]);
    folder.write("other.json", "{}");
    folder.check("explain other.json", false, &["neither a report"]);
    folder.check("explain copy.pdi", false, &["copy.pdi is not JSON"]);
}
