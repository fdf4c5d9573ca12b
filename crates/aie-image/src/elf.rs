//! A core's program as an ELF executable.

use aie_arch::Chip;
use object::read::elf::{FileHeader as _, ProgramHeader as _};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Writer};
use object::{Endianness, LittleEndian, elf};

use crate::FormatError;
use crate::reader::Reader;

const MACHINE: u16 = 264;
const MACHINE_AT: usize = 18;
const FLAGS_AT: usize = 36;
/// The header's flags for each chip.
const FLAGS: [u32; 2] = [2, 3];
const ALIGNMENT: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreElf {
    pub chip: Chip,
    /// Program memory from its start.
    pub program: Vec<u8>,
}

impl CoreElf {
    pub fn is_elf(bytes: &[u8]) -> bool {
        bytes.starts_with(&elf::ELFMAG)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut writer = Writer::new(Endianness::Little, false, &mut out);
        writer.reserve_file_header();
        writer.reserve_program_headers(1);
        writer.reserve_section_index();
        let name = writer.add_section_name(b".text");
        let (offset, size) = (writer.reserve(self.program.len(), ALIGNMENT) as u64, self.program.len() as u64);
        writer.reserve_shstrtab_section_index();
        writer.reserve_shstrtab();
        writer.reserve_section_headers();

        let e_flags = FLAGS[self.chip as usize];
        let header =
            FileHeader { os_abi: 0, abi_version: 0, e_type: elf::ET_EXEC, e_machine: MACHINE, e_entry: 0, e_flags };
        writer.write_file_header(&header).expect("a vector can always grow");
        writer.write_align_program_headers();
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: offset,
            p_vaddr: 0,
            p_paddr: 0,
            p_filesz: size,
            p_memsz: size,
            p_align: 1,
        });
        writer.write_align(ALIGNMENT);
        writer.write(&self.program);
        writer.write_shstrtab();
        writer.write_null_section_header();
        writer.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
            sh_addr: 0,
            sh_offset: offset,
            sh_size: size,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 1,
            sh_entsize: 0,
        });
        writer.write_shstrtab_section_header();
        out
    }

    /// Leaves out any data.
    pub fn read(bytes: &[u8]) -> Result<CoreElf, FormatError> {
        let file = Reader::new(bytes);
        let header = elf::FileHeader32::<LittleEndian>::parse(bytes).map_err(|error| file.error(0, error))?;
        if header.e_machine(LittleEndian) != MACHINE {
            return Err(file.error(MACHINE_AT, "the ELF file is not for an AI Engine"));
        }
        let flags = header.e_flags(LittleEndian);
        let chip = Chip::ALL.into_iter().find(|&chip| FLAGS[chip as usize] == flags & 0xf);
        let chip = chip.ok_or_else(|| file.error(FLAGS_AT, "the ELF file is for neither AIE2 nor AIE2P"))?;
        let table_at = header.e_phoff(LittleEndian) as usize;
        let segments = header.program_headers(LittleEndian, bytes).map_err(|error| file.error(table_at, error))?;

        let mut core = CoreElf { chip, program: Vec::new() };
        let loaded = segments.iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD);
        for segment in loaded.filter(|segment| segment.p_flags(LittleEndian) & elf::PF_X != 0) {
            let (at, length) = segment.file_range(LittleEndian);
            let contents = file.part(at as usize, length as usize, "an ELF segment")?;
            let address = segment.p_paddr(LittleEndian);
            let span = address as usize..address as usize + length as usize;
            if span.end > aie_arch::TileKind::Core.limits().program_memory.0 as usize {
                return Err(contents.error(0, "a segment lies outside program memory"));
            }
            core.program.resize(core.program.len().max(span.end), 0);
            core.program[span].copy_from_slice(contents.bytes());
        }
        Ok(core)
    }
}
