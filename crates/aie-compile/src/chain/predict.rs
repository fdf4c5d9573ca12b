//! What a warm call of a chain will cost.

use aie_chain::{Arguments, Call, Cuts, Prediction};
use aie_image::payload::{Chain, Expr, Library, Link, Payload, Step};
use aie_tile::usual::NOMINAL_EXTENT;

/// Stands for a binding's length, and is more than any tensor may span.
const ANY_LENGTH: usize = 1 << 41;

pub struct Forecast {
    pub prediction: Prediction,
    /// For each dispatch in turn, its payload's name and the bytes that the host rearranges for it.
    pub staged_bytes: Vec<(String, u64)>,
}

impl Forecast {
    /// `None` if the chain's sizes are known only at run time. A position that is, is taken as zero.
    pub fn of(library: &Library, chain: &Chain, constants: usize) -> Option<Forecast> {
        chain.links.iter().all(|link| has_static_sizes(library, link)).then_some(())?;
        let arguments = Arguments::apart(&vec![0; constants], &vec![ANY_LENGTH; chain.bindings.len()]);
        let call = Call::outline(library, chain, arguments, Cuts::on(chain.device.chip().default_machine())).ok()?;
        let runs = call.commands().flat_map(|command| &command.runs);
        let staged_bytes = runs.filter_map(|run| Some((run.design.name.clone(), run.dispatch?.host_staged_bytes)));
        Some(Forecast { prediction: Prediction::of(chain, &call), staged_bytes: staged_bytes.collect() })
    }
}

fn has_static_sizes(library: &Library, link: &Link) -> bool {
    match link {
        Link::Fill { bytes, .. } | Link::Copy { bytes, .. } => bytes.constant().is_some(),
        Link::Dispatch { payload, constants, .. } => {
            let sequence = &library.payloads[*payload as usize].sequence;
            let counts = sequence.steps.iter().filter_map(|step| match step {
                Step::Loop { count, .. } => Some(count),
                _ => None,
            });
            let sizes = sequence.tensors.iter().flat_map(|tensor| &tensor.dims).map(|dim| &dim.size);
            let is_known = |index: u32| constants.get(index as usize).is_some_and(|own| own.constant().is_some());
            sizes.chain(counts).flat_map(Expr::push_constants).all(is_known)
        }
    }
}

/// The planner's `cycles`, which take each dynamic extent as nominal, scaled by the tensor that has grown the most.
pub fn scaled_cycles(payload: &Payload, cycles: u64, constants: &[Expr]) -> Expr {
    let scaled = payload.sequence.tensors.iter().filter_map(|tensor| {
        let dynamic = tensor.dims.iter().filter(|dim| dim.size.constant().is_none());
        let sizes = dynamic.map(|dim| dim.size.given(constants)).collect::<Option<Vec<_>>>()?;
        let scale = |cycles: Expr, size: Expr| (cycles * size).ceil_div(NOMINAL_EXTENT);
        (!sizes.is_empty()).then(|| sizes.into_iter().fold(Expr::Const(cycles as i64), scale))
    });
    scaled.reduce(Expr::max).unwrap_or(Expr::Const(cycles as i64))
}
