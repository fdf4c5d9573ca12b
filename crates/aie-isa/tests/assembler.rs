//! The assembler's layout and errors, and the timing that operands select.

use aie_isa::Isa;

fn error(source: &str) -> String {
    Isa::aie2().assemble(source).unwrap_err().to_string()
}

#[test]
fn alignment_widens_bundles_and_labels_follow() {
    let isa = Isa::aie2();
    let program =
        isa.assemble("j #end\n mova r0, #(1 + 2) * -4 // comment\n .p2align 4\n end: .width 16\n done").unwrap();
    assert_eq!(isa.disassemble(&program), "0x0000  6  j #16\n0x0006 10  mova r0, #-12\n0x0010 16  done\n");
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_eq!(
        error("nop\nvlda wl0, [p0], #33"),
        "line 2: `vlda w, [p], imm` needs a multiple of 32 from -2048 to 2016, not #33"
    );
    assert!(error("j #nowhere").contains("`nowhere` is not a number, a known label"));
    assert!(error("add r0, p0, r1").contains("the forms are `add r, r, imm`"));
    assert!(error("movxm r0, #1; add r1, r1, #1").contains("no bundle"));
    assert!(error(&format!("j #{}", "-(".repeat(1 << 20))).contains("is not a number"));
    assert!(error("a: nop\na: nop").contains("defined twice"));
}

#[test]
fn only_low_halves_take_the_move_bypass() {
    let bypassed = |text| Isa::aie2().parse_inst(text).unwrap().timing().writes[0].bypass.is_some();
    assert!(bypassed("vmov wl0, wl1"));
    assert!(!bypassed("vmov wh0, wl1"));
}

#[test]
fn a_3d_modifier_writes_only_its_counters() {
    let timing = Isa::aie2().parse_inst("vldb.3d wl0, [p1], d2").unwrap().timing();
    let writes: Vec<_> = timing.writes.iter().map(|write| (write.reg.name(), write.cycle)).collect();
    assert_eq!(writes, [("wl0", 7), ("p1", 1), ("dc2", 1), ("dc6", 1)]);
}
