//! The driver path, at the ioctl boundary. Copies and fills need no compiler, so the chains here are made of those.

use std::sync::Arc;

use aie_arch::{Bytes, Chip, Device, Register, Tile};
use aie_driver::{Bindings, DriverError, Event, HEAP_BYTES, Module, Npu, Request, System};
use aie_image::payload::{Address, Block, Chain, Expr, Library, Link, Payload, Role};
use aie_image::{Image, Op, Write};
use aie_sim::Options;
use aie_stand_in::StandIn;

const SCRATCH: Role = Role::Intermediate { incoming: Vec::new(), outgoing: Vec::new() };

fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at * 7 + at / 251 + seed) as u8).collect()
}

fn at(binding: usize, offset: usize) -> Address {
    Address { binding: binding as u32, offset: (offset as i64).into() }
}

fn copy(source: Address, target: Address, bytes: usize) -> Link {
    Link::Copy { source, target, bytes: (bytes as i64).into() }
}

fn library(chip: Chip, bindings: Vec<Role>, links: Vec<Link>) -> Library {
    let (name, device) = ("test".to_owned(), Device::whole(chip));
    let chain = Chain { name, device, bindings, links, is_setup: false, has_only_design: false, ends_call: true };
    Library { payloads: Vec::new(), chains: vec![chain] }
}

/// Joins `count` constants in a scratch buffer, which the shims must do, and returns that in the last binding.
fn concatenation(chip: Chip, count: usize, bytes: usize) -> Library {
    let roles = [vec![Role::Constant; count], vec![SCRATCH, Role::Caller]].concat();
    let parts = (0..count).map(|index| copy(at(index, 0), at(count, index * bytes), bytes));
    library(chip, roles, parts.chain([copy(at(count, 0), at(count + 1, 0), count * bytes)]).collect())
}

fn buffers(seed: usize, count: usize, bytes: usize) -> Vec<Vec<u8>> {
    (0..count).map(|index| pattern(seed + index, bytes)).chain(vec![vec![0; count * bytes]; 2]).collect()
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    commands: usize,
    copied_bytes: u64,
    setup_bytes: u64,
}

fn call(
    npu: &mut Npu,
    module: u64,
    library: &Library,
    constants: &[u32],
    buffers: &mut [Vec<u8>],
) -> Result<Tally, DriverError> {
    let mut tally = Tally::default();
    let request = Request { module: Module(module), library, chain: 0, constants, bindings: Bindings::of(buffers) };
    npu.call(request, &mut |event| match event {
        Event::Host { work, is_setup: true, .. } => tally.setup_bytes += work.copied_bytes,
        Event::Host { work, .. } => tally.copied_bytes += work.copied_bytes,
        Event::Submitting(_) => tally.commands += 1,
        Event::Skipped(_) | Event::Ran { .. } => {}
    })?;
    Ok(tally)
}

/// Checks the result if the call succeeds.
fn concatenate(npu: &mut Npu, module: u64, buffers: &mut [Vec<u8>]) -> Result<Tally, DriverError> {
    let count = buffers.len() - 2;
    buffers[count + 1].fill(0);
    let tally = call(npu, module, &concatenation(npu.chip(), count, buffers[0].len()), &[], buffers)?;
    assert!(buffers[count + 1] == buffers[..count].concat());
    Ok(tally)
}

fn stand_in(chip: Chip) -> Arc<StandIn> {
    let driver = StandIn::new(chip, Options { check: true, ..Options::default() });
    driver.control(|controls| controls.calls = Some(Vec::new()));
    driver
}

fn open(chip: Chip) -> (Arc<StandIn>, Npu) {
    let driver = stand_in(chip);
    (driver.clone(), Npu::new(driver, chip).unwrap())
}

fn calls(driver: &StandIn) -> Vec<&'static str> {
    driver.control(|controls| controls.calls.clone().unwrap())
}

#[test]
fn a_call_makes_the_calls_that_the_driver_expects_and_leaves_nothing_behind() {
    for chip in Chip::ALL {
        let (driver, mut npu) = open(chip);
        concatenate(&mut npu, 1, &mut buffers(1, 1, 400)).unwrap();
        drop(npu);
        let mut calls = calls(&driver);
        calls.retain(|call| !call.contains("buffer") && *call != "map");
        let order =
            "get info, get info, create context, configure context, execute, wait, destroy context, destroy timeline";
        assert_eq!(calls.join(", "), order);
        assert_eq!(driver.held(), [0; 4]);
        assert_eq!(driver.control(|controls| controls.priority), 0, "an unset priority is high");
    }
}

#[test]
fn any_number_of_tensors_is_one_command() {
    let (_, mut npu) = open(Chip::Aie2);
    for (module, bytes) in [(1, 40), (2, 1 << 16)] {
        assert_eq!(concatenate(&mut npu, module, &mut buffers(0, 40, bytes)).unwrap().commands, 1);
    }
}

#[test]
fn constants_are_sent_once_and_only_a_results_own_lines_are_flushed() {
    let (driver, mut npu) = open(Chip::Aie2);
    let mut buffers = buffers(1, 2, 1 << 16);
    assert!(concatenate(&mut npu, 1, &mut buffers).unwrap().setup_bytes >= 2 << 16);
    driver.control(|controls| controls.flushed_bytes = 0);
    let warm = Tally { commands: 1, copied_bytes: 2 << 16, setup_bytes: 0 };
    assert_eq!(concatenate(&mut npu, 1, &mut buffers).unwrap(), warm);
    assert_eq!(driver.control(|controls| controls.flushed_bytes), 2 << 16);
}

#[test]
fn a_module_at_the_address_of_an_earlier_one_has_its_own_constants() {
    let (_, mut npu) = open(Chip::Aie2);
    let mut buffers = buffers(1, 1, 1 << 16);
    concatenate(&mut npu, 1, &mut buffers).unwrap();
    buffers[0][9999] ^= 1;
    concatenate(&mut npu, 2, &mut buffers).unwrap();
}

#[test]
fn constants_of_many_calls_meet_in_the_buffers_that_the_firmware_patches() {
    let (_, mut npu) = open(Chip::Aie2);
    let (mut buffers, mut both) = (buffers(0, 7, 256), concatenation(Chip::Aie2, 7, 256));
    for index in 0..7 {
        let mut one = both.clone();
        one.chains[0].links = vec![copy(at(index, 0), at(8, 0), 256)];
        both.chains.push(one.chains.remove(0));
        let request = Request {
            module: Module(1),
            library: &both,
            chain: index + 1,
            constants: &[],
            bindings: Bindings::of(&mut buffers),
        };
        npu.call(request, &mut |_| {}).unwrap();
    }
    assert!(concatenate(&mut npu, 1, &mut buffers).unwrap().setup_bytes >= 4 * 256);
    assert_eq!(concatenate(&mut npu, 1, &mut buffers).unwrap().setup_bytes, 0);
}

/// Writes the caller's row at a position of the state, and returns another row.
fn cache(chip: Chip) -> Library {
    let row = |push| Address { binding: 0, offset: Expr::Push(push) * 64 };
    let links = vec![copy(at(1, 0), row(0), 64), copy(row(1), at(2, 0), 64)];
    library(chip, vec![Role::State { is_new: false }, Role::Caller, Role::Caller], links)
}

#[test]
fn state_stays_on_the_device_even_when_it_has_to_make_way() {
    let (driver, mut npu) = open(Chip::Aie2);
    driver.control(|controls| controls.lock_limit = Some(HEAP_BYTES + (230 << 10)));
    let (initial, cache) = (pattern(0, 1 << 16), cache(Chip::Aie2));
    let mut own = vec![initial.clone(), vec![1; 64], vec![0; 64]];
    call(&mut npu, 1, &cache, &[5, 6], &mut own).unwrap();
    assert_eq!(own[2], initial[6 * 64..7 * 64]);
    own[1].fill(2);
    assert_eq!(call(&mut npu, 1, &cache, &[6, 5], &mut own).unwrap(), Tally { copied_bytes: 128, ..Tally::default() });
    assert_eq!((&own[2], &own[0]), (&vec![1; 64], &initial));

    let mut others: Vec<_> = (0..4).map(|seed| buffers(seed, 1, 1 << 16)).collect();
    (2..).zip(&mut others).for_each(|(module, buffers)| _ = concatenate(&mut npu, module, buffers).unwrap());
    assert!(call(&mut npu, 1, &cache, &[0, 6], &mut own).unwrap().setup_bytes >= 1 << 16);
    assert_eq!(own[2], [2; 64]);
    let error = call(&mut npu, 1, &cache, &[1024, 0], &mut own).unwrap_err().to_string();
    assert!(error.ends_with("a copy takes bytes 65536..65600 of binding 0, which has 65536"), "{error}");
}

#[test]
fn too_low_a_lock_limit_is_named_with_the_size_and_the_remedy() {
    let (driver, mut npu) = open(Chip::Aie2);
    driver.control(|controls| controls.lock_limit = Some(HEAP_BYTES + (1 << 20)));
    let error = concatenate(&mut npu, 1, &mut buffers(0, 1, 3 << 20)).unwrap_err().to_string();
    assert!(error.starts_with("cannot lock the 71 MiB") && error.contains("ulimit -l unlimited"), "{error}");
    concatenate(&mut npu, 2, &mut buffers(0, 1, 1 << 10)).unwrap();

    let driver = stand_in(Chip::Aie2);
    driver.control(|controls| controls.lock_limit = Some(8 << 20));
    assert!(Npu::new(driver, Chip::Aie2).err().unwrap().to_string().starts_with("cannot lock the 65 MiB"));
}

#[test]
fn a_missing_flush_is_an_error_under_the_checker() {
    for warm_calls in 0..2 {
        let ((driver, mut npu), mut buffers) = (open(Chip::Aie2), buffers(0, 1, 400));
        (0..warm_calls).for_each(|_| _ = concatenate(&mut npu, 1, &mut buffers).unwrap());
        driver.control(|controls| controls.ignores_flushes = true);
        let error = concatenate(&mut npu, 1, &mut buffers).unwrap_err().to_string();
        let cause = driver.control(|controls| controls.cause.take()).unwrap_or(error);
        assert!(cause.contains("[missing-flush]"), "{cause}");
    }
}

/// Random copies and fills, against the same done in plain memory.
#[test]
fn any_chain_of_copies_and_fills_does_what_the_host_would() {
    const BYTES: usize = 40_000;
    for seed in 0..60 {
        let (mut random, chip) = (fastrand::Rng::with_seed(seed), Chip::ALL[seed as usize % 2]);
        let (driver, mut npu) = open(chip);
        driver.control(|controls| controls.loses_state = random.bool());
        npu.cuts.max_cycles = if random.bool() { 8000 } else { u64::MAX };
        let mut buffers: Vec<_> = (0..4).map(|index| pattern(index, BYTES)).collect();
        let (mut expected, unit) = (buffers.clone(), if seed % 3 == 0 { 1 } else { 4 });
        let link = |_| {
            let longest = [64, 2000, BYTES][random.usize(..3)];
            let bytes = random.usize(..=longest / unit) * unit;
            let [from, to] = [(); 2].map(|()| random.usize(..=(BYTES - bytes) / unit) * unit);
            let (source, target, value) = (random.usize(..4), random.usize(1..4), random.u8(..));
            if source == target {
                expected[target][to..to + bytes].fill(value);
                let (bytes, pattern) = ((bytes as i64).into(), i64::from(value).into());
                return Link::Fill { target: at(target, to), bytes, pattern, pattern_bytes: 1 };
            }
            let moved = expected[source][from..from + bytes].to_vec();
            expected[target][to..to + bytes].copy_from_slice(&moved);
            copy(at(source, from), at(target, to), bytes)
        };
        let mut links: Vec<Link> = (0..12).map(link).collect();
        links.push(copy(at(1, 0), at(4, 0), BYTES));
        let roles = vec![Role::Constant, Role::State { is_new: false }, Role::Caller, Role::Caller, Role::Caller];
        buffers.push(vec![0; BYTES]);
        let outcome = call(&mut npu, 1, &library(chip, roles, links), &[], &mut buffers);
        assert!(outcome.is_ok(), "seed {seed}: {outcome:?}, {:?}", driver.control(|controls| controls.cause.take()));
        assert!(buffers[2..4] == expected[2..4] && buffers[4] == expected[1], "seed {seed}");
    }
}

#[test]
fn a_chain_that_would_outlast_the_timeout_is_cut() {
    let (_, mut npu) = open(Chip::Aie2);
    let machine = Chip::Aie2.default_machine();
    assert!(2 * npu.cuts.max_cycles <= machine.cycles(machine.timeout_us).0, "clocks start low");
    npu.cuts.max_cycles = 50_000;
    let commands = concatenate(&mut npu, 1, &mut buffers(0, 16, 1 << 16)).unwrap().commands;
    assert!((3..=8).contains(&commands), "{commands}");
}

/// Designs that differ in one word of a core's program.
fn programs(chip: Chip, count: u32) -> Library {
    let address = Register::Program(Bytes(0)).address(Tile::core(0, 0)).unwrap();
    let design = |number| {
        let mut design = aie_chain::idle_design(Device::whole(chip));
        design.configuration.push(Block { address, words: vec![1, 1, 1, 1, 1, number, 1, 1, 1] });
        Arc::new(design)
    };
    let link = |payload| Link::Dispatch { payload, constants: Vec::new(), bindings: Vec::new(), cycles: 0.into() };
    Library { payloads: (0..count).map(design).collect(), ..library(chip, Vec::new(), (0..count).map(link).collect()) }
}

#[test]
fn a_program_changes_in_whole_lines() {
    let (library, mut array) = (programs(Chip::Aie2, 2), aie_chain::Array::default());
    array.change_to(&library.payloads[0]);
    let address = Register::Program(Bytes(16)).address(Tile::core(0, 0)).unwrap();
    assert_eq!(array.change_to(&library.payloads[1]), [Write::Block { address, words: vec![1, 1, 1, 1] }.into()]);
    call(&mut open(Chip::Aie2).1, 1, &library, &[], &mut []).unwrap();
}

#[test]
fn an_image_sets_switches_by_single_writes() {
    let address = Register::Master(aie_arch::Port::new(aie_arch::Bundle::North, 0)).address(Tile::shim(0)).unwrap();
    let mut library = programs(Chip::Aie2, 1);
    let design = Payload { routes: vec![Block { address, words: vec![0; 3] }], ..Payload::clone(&library.payloads[0]) };
    let blocks = Image::read(&design.cold_image()).unwrap().ops;
    assert_eq!(blocks.iter().filter(|op| matches!(op, Op::Write(Write::Block { .. }))).count(), 1);
    (library.payloads, library.chains[0].has_only_design) = (vec![Arc::new(design)], true);
    call(&mut open(Chip::Aie2).1, 1, &library, &[], &mut []).unwrap();
}

#[test]
fn whole_images_take_half_of_the_firmwares_contexts() {
    for (chip, contexts) in [(Chip::Aie2, 3), (Chip::Aie2p, 8)] {
        let (driver, mut npu) = open(chip);
        npu.cuts.at_each_design = true;
        assert_eq!(call(&mut npu, 1, &programs(chip, 10), &[], &mut []).unwrap().commands, 10);
        assert_eq!((driver.held()[2], driver.control(|controls| controls.image_loads)), (contexts, 10));
    }
}

#[test]
fn each_call_fails_in_turn() {
    let session = |driver: &Arc<StandIn>| {
        let (mut npu, mut buffers) = (Npu::new(driver.clone(), Chip::Aie2)?, buffers(1, 1, 1 << 12));
        let outcome = concatenate(&mut npu, 1, &mut buffers).and_then(|_| concatenate(&mut npu, 1, &mut buffers));
        if outcome.is_err() {
            concatenate(&mut npu, 1, &mut buffers).expect("the next call starts afresh");
        }
        outcome
    };
    let driver = stand_in(Chip::Aie2);
    session(&driver).unwrap();
    for (position, call) in calls(&driver).into_iter().enumerate() {
        let releases = call.starts_with("close") || call.starts_with("destroy");
        for errno in [libc::EIO, libc::EINTR].into_iter().filter(|&errno| errno == libc::EIO || call != "map") {
            let driver = stand_in(Chip::Aie2);
            driver.control(|controls| controls.failure = Some((position, errno)));
            assert_eq!(session(&driver).is_ok(), releases || errno == libc::EINTR, "call {position}, {call}");
            let leaked: usize = driver.held().iter().sum();
            assert_eq!(leaked, usize::from(releases && errno == libc::EIO), "call {position}, {call}");
        }
    }
}

#[test]
fn a_hang_or_a_fault_is_an_error_and_the_next_call_works() {
    let (driver, mut npu) = open(Chip::Aie2);
    driver.control(|controls| controls.hangs = true);
    let error = concatenate(&mut npu, 1, &mut buffers(0, 1, 16)).unwrap_err();
    assert_eq!(error.to_string(), "the NPU did not finish within 70 s", "older drivers take 60 s to give up");
    driver.control(|controls| controls.hangs = false);

    let mut faulty = programs(Chip::Aie2, 1);
    Arc::make_mut(&mut faulty.payloads[0]).start.push(Block { address: 0xf_fffc, words: vec![1] });
    let error = call(&mut npu, 2, &faulty, &[], &mut []).unwrap_err();
    assert!(error.to_string().starts_with("the firmware ended the launch with an error"));
    concatenate(&mut npu, 3, &mut buffers(0, 1, 1 << 15)).unwrap();
}

#[test]
fn another_chip_is_refused_with_both_names() {
    let error = call(&mut open(Chip::Aie2).1, 1, &concatenation(Chip::Aie2p, 1, 4), &[], &mut []).unwrap_err();
    assert!(error.to_string().starts_with("the program is for npu4, but this NPU is an npu1;"), "{error}");
    assert!(Npu::new(stand_in(Chip::Aie2), Chip::Aie2p).err().unwrap().to_string().contains("5 columns"));
}

#[test]
fn each_revision_of_strix_is_an_npu4_and_later_generations_are_refused_by_name() {
    let found = |device: &str, revision: &str| {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("sys/bus/pci/devices/0");
        std::fs::create_dir_all(&folder).unwrap();
        for (name, text) in [("vendor", "0x1022"), ("device", device), ("revision", revision)] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        System::at(root.path()).hardware().unwrap()
    };
    assert!(["0x10", "0x11", "0x20"].iter().all(|revision| found("0x17f0", revision).chip == Some(Chip::Aie2p)));
    for device in ["17f1", "17f3", "1b0a", "1b0c"] {
        let error = found(device, "0x10").open().err().unwrap().to_string();
        assert!(error.contains(&format!("(PCI id {device}) is of a later generation")), "{error}");
    }
}
