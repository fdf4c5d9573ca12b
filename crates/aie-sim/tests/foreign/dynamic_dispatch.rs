//! The operators that AMD ships in DynamicDispatch, for npu4.

use std::ops::Range;

use crate::data::*;
use crate::support::bytes;
use crate::*;

const LLAMA: &str = "dispatch/llama2_mladf_2x4x4_v1_gemmbfp16_silu_mul_mha_rms_rope.xclbin";

pub fn tests() -> Vec<Trial> {
    let test = |name: &str, check: fn(&mut Runner)| case(&format!("amd-{name}"), Standing::Shipped, check);
    vec![
        test("add", |runner| binary(runner, "mladfadd_v1_a16a16_1_4096", |a, b| a + b)),
        test("multiply", |runner| binary(runner, "elwmul_v1_a16a16_1_4096", |a, b| a * b)),
        test("silu", silu),
        test("rms-norm", rms_norm),
        test("softmax", masked_softmax),
        test("rope", rotary_embedding),
        test("batched-product", batched_product),
        test("bfp16-product", bfp16_product),
        test("bfp16-convolution", bfp16_convolution),
        test("u16-product", u16_product),
        test("u16-add", u16_add),
        outside::test("amd-every-image-loads", every_image_loads),
    ]
}

fn every_image_loads() {
    let files = std::fs::read_dir(outside::path("dispatch")).unwrap().map(|file| file.unwrap().path());
    for image in files.filter(|file| file.extension().is_some_and(|extension| extension == "xclbin")) {
        let mut simulator = Simulator::new(Device::NPU4, Options::default()).unwrap();
        let loaded = simulator.load(&std::fs::read(&image).unwrap());
        loaded.unwrap_or_else(|error| panic!("{}: {error}", image.display()));
    }
}

/// Runs an operator of the Llama image on bf16 `inputs`. Its result, the last buffer, is as large as the first.
fn llama(runner: &mut Runner, stream: &str, inputs: &[&[f64]]) -> Vec<f64> {
    let mut buffers = Vec::from_iter(inputs.iter().map(|input| padded(to_bf16(input))));
    buffers.push(vec![0; 2 * inputs[0].len()]);
    runner.launch(LLAMA, &format!("dispatch/{stream}.bin"), &mut buffers);
    from_bf16(&buffers[inputs.len()])
}

fn binary(runner: &mut Runner, stream: &str, operation: fn(f64, f64) -> f64) {
    let (a, b) = (reals(1, 4096, 8.0), reals(2, 4096, 8.0));
    let exact = Vec::from_iter(a.iter().zip(&b).map(|(&a, &b)| operation(a, b)));
    assert_close(&llama(runner, stream, &[&a, &b]), &exact, 1.0 / 128.0, 0.0);
}

/// The kernel is a polynomial between -4 and 4, and off by up to 0.09 at those ends.
fn silu(runner: &mut Runner) {
    let x = reals(1, 4096, 8.0);
    let exact = Vec::from_iter(x.iter().map(|x| x / (1.0 + (-x).exp())));
    assert_close(&llama(runner, "silu_v1_a16_1_4096", &[&x]), &exact, 0.01, 0.011);
}

fn rms_norm(runner: &mut Runner) {
    let (x, weights) = (reals(1, 4096, 8.0), reals(2, 4096, 2.0));
    let norm = (x.iter().map(|x| x * x).sum::<f64>() / 4096.0).sqrt();
    let exact = Vec::from_iter(x.iter().zip(&weights).map(|(x, weight)| x / norm * weight));
    assert_close(&llama(runner, "rmsnorm_v1_a16_1_4096", &[&x, &weights]), &exact, 0.02, 0.0);
}

/// 32 heads of 64 by 64, with one mask. `vexp2` is up to 6% high.
fn masked_softmax(runner: &mut Runner) {
    // It takes each row's maximum over 128 elements, so the last row's runs past the scores.
    runner.breaks = &["unwritten-read"];
    let x = reals(1, 32 * 4096, 24.0);
    let mask = Vec::from_iter((0..4096).map(|index| if index % 64 > index / 64 { -1e30 } else { 0.0 }));
    let scores = Vec::from_iter(x.iter().zip(mask.iter().cycle()).map(|(x, mask)| x / 96f64.sqrt() + mask));
    let exact = Vec::from_iter(scores.chunks(64).flat_map(softmax));
    assert_close(&llama(runner, "maskedsoftmax_v1_a16_32_64_64_96", &[&x, &mask]), &exact, 0.1, 1e-6);
}

/// 32 heads of 8 by 128. The second input holds the cosines and then the sines, each row's twice.
fn rotary_embedding(runner: &mut Runner) {
    let (x, halves) = (reals(1, 32 * 1024, 4.0), reals(2, 1024, 1.0));
    let table = Vec::from_iter(halves.chunks(64).flat_map(|half| half.repeat(2)));
    let rotate = |(index, value): (usize, &f64)| {
        let sign = if index & 64 == 0 { -1.0 } else { 1.0 };
        value * table[index % 1024] + sign * x[index ^ 64] * table[1024 + index % 1024]
    };
    let exact = Vec::from_iter(x.iter().enumerate().map(rotate));
    assert_close(&llama(runner, "mharope_v1_a16_32_8_128", &[&x, &table]), &exact, 0.0, 0.01);
}

/// 32 products of 128 by 128, through bfp16. The result has the same row of each side by side.
fn batched_product(runner: &mut Runner) {
    const MATRIX: usize = 128 * 128;
    let (a, b) = (reals(1, 32 * MATRIX, 2.0), reals(2, 32 * MATRIX, 2.0));
    let exact = Vec::from_iter(a.chunks(MATRIX).zip(b.chunks(MATRIX)).flat_map(|(a, b)| product(a, b, 128)));
    let exact = Vec::from_iter((0..128).flat_map(|row| exact.chunks(128).skip(row).step_by(128).flatten()).copied());
    assert_close(&llama(runner, "bmm_v1_a16w16_32_128_128_32_128_128", &[&a, &b]), &exact, 0.0, 0.02);
}

/// Random weights in block floating point, with `depth` terms for each of `width` sums.
struct Blocks {
    depth: usize,
    width: usize,
    mantissas: Vec<i64>,
}

impl Blocks {
    fn new(depth: usize, width: usize) -> Blocks {
        Blocks { depth, width, mantissas: numbers(2, depth * width, 128) }
    }

    fn exponent(term: usize, sum: usize) -> i32 {
        124 + ((term / 8 + 3 * sum) % 4) as i32
    }

    /// The blocks of these terms and sums, with the sums innermost.
    fn bytes(&self, terms: Range<usize>, sums: Range<usize>) -> Vec<u8> {
        let block = |(first, sum): (usize, usize)| {
            let mantissas = (first..first + 8).map(move |term| self.mantissas[term * self.width + sum] as u8);
            [Blocks::exponent(first, sum) as u8].into_iter().chain(mantissas)
        };
        terms.step_by(8).flat_map(|first| sums.clone().map(move |sum| (first, sum))).flat_map(block).collect()
    }

    /// Runs an operator whose weights come in tiles of `[terms, sums]`, each of which `tile` lays out with its biases.
    fn check(
        &self,
        runner: &mut Runner,
        [image, stream]: [&str; 2],
        (rows, [terms, sums]): (usize, [usize; 2]),
        tile: impl Fn(Range<usize>, Range<usize>, &[f64]) -> Vec<u8>,
    ) {
        let (input, biases) = (reals(1, rows * self.depth, 2.0), reals(3, self.width, 8.0));
        let tiles =
            (0..self.width).step_by(sums).flat_map(|sum| (0..self.depth).step_by(terms).map(move |term| (term, sum)));
        let stored = tiles.flat_map(|(term, sum)| tile(term..term + terms, sum..sum + sums, &biases[sum..sum + sums]));
        let mut buffers = [padded(to_bf16(&input)), padded(stored.collect()), padded(vec![0; 2 * rows * self.width])];
        runner.launch(&format!("dispatch/{image}.xclbin"), &format!("dispatch/{stream}.bin"), &mut buffers);
        let weight = |(at, &own): (usize, &i64)| {
            own as f64 * 2f64.powi(Blocks::exponent(at / self.width, at % self.width) - 133)
        };
        let products = product(&input, &Vec::from_iter(self.mantissas.iter().enumerate().map(weight)), self.depth);
        let exact = Vec::from_iter(products.iter().zip(biases.iter().cycle()).map(|(sum, bias)| sum + bias));
        assert_close(&from_bf16(&buffers[2]), &exact, 0.0, 0.02);
    }
}

/// 128 by 1280 by 1280. The cores convert the input through the store FIFO, and read both factors through the others.
fn bfp16_product(runner: &mut Runner) {
    let (weights, files) = (Blocks::new(1280, 1280), ["SD15_unet_2x4x4", "gemm_a16bfw16bfpacc16bf_2_64_1280_1280"]);
    weights.check(runner, files, (128, [80, 80]), |terms, sums, biases| {
        [to_bf16(biases), weights.bytes(terms, sums)].concat()
    });
}

/// 128 by 128 pixels, with 256 channels in, 512 out and one tap.
fn bfp16_convolution(runner: &mut Runner) {
    let (weights, files) =
        (Blocks::new(256, 512), ["SD15_vae_2x4x4", "conv2d_a16bfw16bfpacc16bf_512_256_128_128_128_128_1_1"]);
    weights.check(runner, files, (128 * 128, [256, 32]), |terms, sums, biases| {
        let blocks = sums.step_by(16).flat_map(|first| weights.bytes(terms.clone(), first..first + 16));
        biases.chunks(8).flat_map(|own| to_f32(own).repeat(4)).chain(blocks).collect()
    });
}

fn unsigned(seed: u64, count: usize) -> Vec<i64> {
    numbers(seed, count, 1 << 15).iter().map(|value| value + (1 << 15)).collect()
}

/// Runs a quantized operator. Its `count` results follow its parameters and `inputs`.
fn quantized(
    runner: &mut Runner,
    image: &str,
    stream: &str,
    mut parameters: Vec<u8>,
    inputs: [&[i64]; 2],
    count: usize,
) -> Vec<f64> {
    parameters.resize(128, 0);
    // The step that takes the parameters has a result that nothing writes and nothing uses.
    runner.breaks = &["unwritten-read", "race"];
    let mut buffers = [parameters, padded(bytes(16, inputs[0])), padded(bytes(16, inputs[1])), vec![0; 2 * count]];
    runner.launch(image, &format!("dispatch/{stream}.bin"), &mut buffers);
    buffers[3].as_chunks().0.iter().map(|&half| u16::from_le_bytes(half).into()).collect()
}

/// Checks results that are rounded to integers of 16 bits.
#[track_caller]
fn assert_rounded(found: &[f64], exact: impl Iterator<Item = f64>) {
    for (index, (found, exact)) in found.iter().zip(exact).enumerate() {
        assert!((found - exact.clamp(0.0, 65535.0)).abs() <= 0.51, "element {index} is {found}, not {exact}");
    }
}

/// 4096 by 512 by 4096, shifted down by 10 bits and then by 15.
fn u16_product(runner: &mut Runner) {
    let (a, b) = (unsigned(1, 4096 * 512), unsigned(2, 512 * 4096));
    let (tile, scratch) = ([16, 256, 8, 2], [0x2000, 0x4800, 0x3800, 0x3c00, 0x4000, 0x4400]);
    let parameters =
        [bytes(32, &tile), bytes(32, &scratch), bytes(32, &[0, 0, 0, 0, 1]), bytes(16, &[10, 15])].concat();
    let stream = "gemm_mladf_a16a16acc16_4096_512_4096";
    let found = quantized(
        runner,
        "dispatch/mladf_2x4x2_matmul_softmax_mul_a16w16.xclbin",
        stream,
        parameters,
        [&a, &b],
        4096 * 4096,
    );
    // Every seventeenth row reaches each core and each row of its tile.
    for (found, row) in found.chunks(4096).zip(a.chunks(512)).step_by(17) {
        assert_rounded(found, scaled(&product(row, &b, 512), 0.5f64.powi(25)).into_iter());
    }
}

fn u16_add(runner: &mut Runner) {
    const COUNT: usize = 512 * 4096;
    let (a, b, [a_scale, b_scale, offset]) = (unsigned(1, COUNT), unsigned(2, COUNT), [700_001, 900_003, -(1 << 30)]);
    let parameters =
        [bytes(32, &[1024, a_scale, b_scale, offset]), vec![20, 0, 0, 4], bytes(16, &[COUNT as i64 / 8192])];
    let (image, stream) = ("dispatch/mladf_4x2_add_a16.xclbin", "mladfelwadd_a16w16acc16_512_64_64_512_64_64");
    let found = quantized(runner, image, stream, parameters.concat(), [&b, &a], COUNT);
    assert_rounded(
        &found,
        a.iter().zip(&b).map(|(a, b)| (a * a_scale + b * b_scale + 16 * offset) as f64 / f64::from(1 << 20)),
    );
}
