//! Contractions of every type, extent and layout give the right sums on the simulator.

mod support;

use aie_arch::Chip;
use aie_codegen::Options;
use proptest::prelude::*;
use support::{Case, product};

const CHIPS: [Chip; 2] = [Chip::Aie2, Chip::Aie2p];
const TYPES: [(&str, &str); 14] = [
    ("i8", "i8"),
    ("u8", "i8"),
    ("i8", "u8"),
    ("i16", "i16"),
    ("u16", "i16"),
    ("i32", "i32"),
    ("i8", "i16"),
    ("i16", "u8"),
    ("i32", "i16"),
    ("u8", "i32"),
    ("bf16", "bf16"),
    ("f32", "f32"),
    ("bf16", "f32"),
    ("f32", "bf16"),
];
/// Rounding of f32 sums, as a share of the largest one.
const FLOAT_ERROR: f64 = 2e-6;

fn case(chip: Chip, (lhs, rhs): (&str, &str)) -> Case {
    Case::new(chip, Options::default(), product(lhs, rhs))
}

fn check(case: Case) {
    let outcome = case.run();
    assert!(outcome.error < FLOAT_ERROR, "an error of {} in {case:?}", outcome.error);
}

#[test]
fn every_pair_of_types() {
    for chip in CHIPS {
        for (index, types) in TYPES.into_iter().enumerate() {
            let transposed = [index % 2 == 1, index % 4 >= 2];
            check(Case { from_zero: true, calls: 3, transposed, ..case(chip, types).matrix([32, 32, 32]) });
        }
    }
}

#[test]
fn infinite_and_extreme_factors_multiply_as_ieee_says() {
    for (chip, types) in CHIPS.into_iter().flat_map(|chip| TYPES[11..].iter().map(move |&types| (chip, types))) {
        let case = Case { from_zero: true, ..case(chip, types).matrix([16, 32, 8]) };
        // Whole numbers have pieces of zero. The first element of each factor meets the other's first row or column.
        let (infinity, partners) = (f32::INFINITY, [2.0, 0.0, -1.5, 1e20]);
        let meeting = |side: usize, value: f32| {
            let step = [1, 8][side];
            let others =
                partners.iter().enumerate().map(move |(index, &partner)| (1 - side, step * (index + 1), partner));
            others.chain([(side, 0, value)]).collect::<Vec<_>>()
        };
        let extreme: Vec<_> = (0..256).map(|position| (1, position, -0.75)).chain([(0, 0, f32::MIN)]).collect();
        let both = vec![(0, 0, -infinity), (1, 0, -infinity)];
        for planted in [meeting(0, -infinity), meeting(1, infinity), meeting(0, f32::NAN), both, extreme] {
            let error = case.run_with(&planted).error;
            assert!(error < FLOAT_ERROR, "an error of {error} with {planted:?} in {case:?}");
        }
    }
}

#[test]
fn a_window_slides_over_a_batch() {
    // Two images of 5 rows by 6 tiles, a 3x3 window over 2 channel tiles, and 2 filter tiles.
    let loops = vec![
        (2, [60, 36, 24]),
        (3, [12, 0, 8]),
        (4, [2, 0, 2]),
        (1, [0, 0, 0]),
        (2, [0, 1, 1]),
        (3, [12, 12, 0]),
        (3, [2, 4, 0]),
        (2, [1, 2, 0]),
    ];
    for chip in CHIPS {
        for types in [("i8", "i8"), ("bf16", "bf16")] {
            check(Case { loops: loops.clone(), from_zero: true, calls: 2, ..case(chip, types) });
        }
    }
}

#[test]
fn block_floating_point_keeps_seven_bits() {
    for (types, transposed) in [(("bf16", "bf16"), [false, false]), (("f32", "bf16"), [true, true])] {
        let case = Case::new(Chip::Aie2p, Options { bfp16: true, ..Options::default() }, product(types.0, types.1))
            .matrix([24, 16, 24]);
        let error = Case { transposed, from_zero: true, calls: 2, ..case }.run().error;
        assert!((1e-4..2e-2).contains(&error), "{error}");
    }
}

#[test]
fn a_factor_in_blocks_on_either_side() {
    for (types, transposed) in [
        (("bf16", "blocks"), [false, false]),
        (("bf16", "blocks"), [true, false]),
        (("blocks", "bf16"), [false, false]),
        (("blocks", "bf16"), [false, true]),
    ] {
        for (extents, from_zero) in [([16, 16, 32], true), ([64, 64, 64], false), ([48, 80, 160], true)] {
            let case = Case::new(Chip::Aie2p, Options { bfp16: true, ..Options::default() }, product(types.0, types.1));
            let case = Case { transposed, from_zero, calls: 2, ..case.matrix(extents) };
            let error = case.run().error;
            assert!((1e-4..2e-2).contains(&error), "an error of {error} in {case:?}");
        }
    }
}

#[test]
fn estimates_are_close() {
    for chip in CHIPS {
        for (types, extents) in
            [(("i8", "i8"), [64, 64, 64]), (("bf16", "bf16"), [32, 64, 64]), (("i16", "i16"), [32, 32, 64])]
        {
            let case = case(chip, types).matrix(extents);
            let [once, thrice] = [2, 4].map(|calls| Case { calls, ..case.clone() }.run());
            let measured = (thrice.cycles - once.cycles) / 2;
            for estimate in
                [case.multiplier().load(extents[0], extents[1], extents[2]).cycles, thrice.code.compute_cycles[0]]
            {
                assert!(
                    estimate.abs_diff(measured) * 100 < measured * 8,
                    "{estimate} for {measured} cycles in {case:?}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 20, ..ProptestConfig::with_cases(16) })]

    #[test]
    fn any_multiple_of_the_granule(
        chip in prop::sample::select(&CHIPS[..]),
        types in prop::sample::select(&TYPES[..]),
        granules in [1..8u32, 1..8u32, 1..20u32],
        transposed: [bool; 2],
        from_zero: bool,
    ) {
        let case = case(chip, types);
        let granule = case.multiplier().granule;
        let [m, n, k] = [0, 1, 2].map(|index| granule[index] * granules[index]);
        let k = k.min(3000 / (m + n) / granule[2] * granule[2]).max(granule[2]);
        prop_assume!(m * n <= 4096 && (m + n) * k <= 3000);
        check(Case { transposed, from_zero, calls: 2, ..case.matrix([m, n, k]) });
    }
}
