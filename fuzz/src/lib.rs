//! What each fuzz target does with its bytes. It gives `Some` if the product accepts them, and panics on a fault.
//!
//! `crates/amdaie/tests/fuzz.rs` includes this file, so that it is built and run without cargo-fuzz too.

use aie_arch::{Bytes, CORE_ENABLE, Chip, Cycles, Device, Register, Tile};
use aie_chain::{Arguments, Call, Cuts, Start, Stream};
use aie_image::elf::CoreElf;
use aie_image::payload::{Library, Step};
use aie_image::{Encoded, FormatError, Image, Op, Transaction, Write};
use aie_isa::Isa;
use aie_sim::{HostBuffer, Options, Simulator};

/// For the released modules: each half of a 64-bit extent, and offsets.
pub const PUSH_CONSTANTS: [u32; 8] = [20, 0, 20, 0, 0, 0, 0, 0];
const BUFFER_BYTES: usize = 1 << 14;

/// Checks that a refusal's offset is in the file.
fn located<T>(bytes: &[u8], outcome: Result<T, FormatError>) -> Option<T> {
    outcome.inspect_err(|error| assert!(error.offset <= bytes.len(), "{error}")).ok()
}

/// Mends the checksums of the headers at these (word, length) places, which would stop nearly every mutation.
fn with_checksums(bytes: &[u8], headers: &[(usize, usize)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(at, length) in headers {
        if let Some([header @ .., checksum]) = bytes.as_chunks_mut().0.get_mut(at..at + length) {
            let sum = header.iter().fold(0u32, |sum, &word| sum.wrapping_add(u32::from_le_bytes(word)));
            *checksum = (!sum).to_le_bytes();
        }
    }
    bytes
}

fn image(bytes: &[u8]) -> Option<()> {
    let ops = located(bytes, Image::read(bytes))?.ops;
    Image::programs(&ops);
    let writes: Vec<Write> =
        ops.into_iter().filter_map(|op| if let Op::Write(write) = op { Some(write) } else { None }).collect();
    let again = Image::read(&aie_image::pdi::write(&writes)).ok()?.ops;
    assert!(again.into_iter().eq(writes.into_iter().map(Op::from)));
    Some(())
}

pub fn cdo(bytes: &[u8]) -> Option<()> {
    image(&with_checksums(bytes, &[(0, 5)]))
}

pub fn pdi(bytes: &[u8]) -> Option<()> {
    image(&with_checksums(bytes, &[(4, 32), (36, 16), (52, 32), (84, 5)]))
}

pub fn xclbin(bytes: &[u8]) -> Option<()> {
    image(bytes)
}

pub fn transaction(bytes: &[u8]) -> Option<()> {
    let stream = Transaction::read(bytes).ok()?;
    assert_eq!(Transaction::read(&stream.to_bytes()), Ok(stream));
    Some(())
}

pub fn elf(bytes: &[u8]) -> Option<()> {
    let core = located(bytes, CoreElf::read(bytes))?;
    Isa::of(core.chip).disassemble(&core.program);
    assert_eq!(CoreElf::read(&core.to_bytes()), Ok(core));
    Some(())
}

pub fn assembly(bytes: &[u8]) -> Option<()> {
    let source = str::from_utf8(bytes).ok()?;
    let assemble = |isa: &Isa| {
        let program = isa.assemble(source).ok()?;
        let mut rest = &program[..];
        while !rest.is_empty() {
            rest = &rest[isa.decode(rest).expect("what was assembled decodes").bytes..];
        }
        Some(())
    };
    Chip::ALL.map(Isa::of).map(assemble).into_iter().flatten().next()
}

/// Parses, and expands each chain as the runtime does.
pub fn payload(bytes: &[u8]) -> Option<()> {
    let library = Library::from_bytes(bytes).ok()?;
    // An expansion may take seconds before its limit ends it, which would starve the search.
    let counts = library.payloads.iter().flat_map(|own| &own.sequence.steps).filter_map(|step| match step {
        Step::Loop { count, .. } => count.evaluate(&PUSH_CONSTANTS, &[]),
        _ => None,
    });
    (counts.map(|count| count.max(1) as f64).product::<f64>() < 1e4).then_some(())?;

    // The first two bindings overlap, and the second starts within a word.
    let bindings = [0, 2, 2 * BUFFER_BYTES, 3 * BUFFER_BYTES].map(|start| start..start + BUFFER_BYTES);
    for chain in &library.chains {
        let (arguments, _) = Arguments::new(&PUSH_CONSTANTS, &bindings);
        let call = Call::new(&library, chain, arguments, Cuts::on(chain.device.chip().default_machine()), &[]).ok()?;
        for command in call.commands() {
            let start = Start { image: command.runs[0].design.clone(), runs_image: false };
            start.image.cold_image();
            let stream = Stream::new(command, &start, |place| (0, place.offset), None);
            let parts = || stream.parts.iter().map(|part| &**part);
            let header = Encoded::header(chain.device.chip(), chain.device.columns(), parts());
            transaction(&header.into_iter().chain(parts().flat_map(|part| part.bytes.clone())).collect::<Vec<_>>())?;
        }
    }
    Some(())
}

/// Runs an instruction stream on an array fresh from reset. Its buffers lie side by side, with guards between them.
fn simulate(stream: &Transaction, check: bool) -> Option<()> {
    const GUARD: u8 = 0xa5;
    let device = Device::whole(stream.chip).with_columns(2).ok()?.with_rows(2).ok()?;
    let options = Options { check, cycle_limit: Some(Cycles(300_000)), ..Options::default() };
    let mut memory = vec![GUARD; 6 * BUFFER_BYTES];
    let parts = memory.chunks_mut(BUFFER_BYTES).map(|part| &mut part[64..BUFFER_BYTES - 64]);
    let mut buffers: Vec<_> = parts.map(HostBuffer::Writable).collect();
    let outcome = Simulator::new(device, options).ok()?.run_transaction(stream, &mut buffers);
    let mut guards = memory.chunks(BUFFER_BYTES).flat_map(|part| part[..64].iter().chain(&part[BUFFER_BYTES - 64..]));
    assert!(guards.all(|&byte| byte == GUARD));
    outcome.ok().map(drop)
}

/// An odd width in the stream's header turns the checker on.
pub fn simulator(bytes: &[u8]) -> Option<()> {
    let stream = Transaction::read(bytes).ok()?;
    simulate(&stream, stream.columns % 2 == 1)
}

/// A byte that chooses the chip and the checker, then a core's program.
pub fn core(bytes: &[u8]) -> Option<()> {
    let (&choice, program) = bytes.split_first()?;
    let address = |register: Register| register.address(Tile::core(0, 0));
    let ops = [
        Write::bytes(address(Register::Program(Bytes(0)))?, program),
        Write::Word { address: address(Register::CoreControl)?, value: CORE_ENABLE.mask() },
    ];
    let device = Device::whole(Chip::ALL[usize::from(choice % 2)]);
    simulate(&Transaction::new(device, ops.map(Op::from).into()), choice & 2 != 0)
}
