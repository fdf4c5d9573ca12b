//! Lays out a convolution's factors so that a DMA can cut its windows: channels last, and whole words for each pixel.

mod few_filters;

use std::collections::BTreeSet;

use aie_ir::body::Plain;
use aie_ir::{Element, Scalar};
use half::bf16;

use super::network::{Kind, Network, ONE, Part, Reduction, Size, Tensor, natural};
use super::term::{Id, Index, Read, Term};

const WORD_BYTES: i64 = 4;
/// The multipliers take narrow factors this many terms at a time.
const DEPTH: i64 = 8;
/// The most nodes of a term that is computed again for each channel of a pixel.
const MAX_PACKED_NODES: usize = 64;

/// A sum of products of two tensors, of which the first is read through windows.
pub struct Convolution<'c> {
    sizes: Vec<Size<'c>>,
    over: Vec<i64>,
    factors: [Term; 2],
    reads: [Read; 2],
}

impl<'c> Convolution<'c> {
    pub fn of(sizes: &[Size<'c>], factors: &[Term; 2], over: &[i64]) -> Option<Self> {
        [[0, 1], [1, 0]].into_iter().find_map(|sides| {
            let factors = sides.map(|side| factors[side].clone());
            let reads = [factors[0].main_read()?.clone(), factors[1].main_read()?.clone()];
            let own = Convolution { sizes: sizes.to_vec(), over: over.to_vec(), factors, reads };
            own.reads[0].indices.iter().any(|index| own.is_window(index)).then_some(own)
        })
    }

    fn is_reduced(&self, own: usize) -> bool {
        own >= self.sizes.len()
    }

    /// Whether an index into the image moves with the result's pixel and with a tap.
    fn is_window(&self, index: &Index) -> bool {
        let weights = self.reads[1].loops();
        index.loops().any(|own| self.is_reduced(own))
            && index.loops().any(|own| !self.is_reduced(own) && !weights.contains(&own))
    }

    fn is_channel(&self, index: &Index) -> bool {
        index.loops().next().is_some() && index.loops().all(|own| self.reads[1].loops().contains(&own))
    }

    fn taps(&self) -> BTreeSet<usize> {
        let windows = self.reads[0].indices.iter().filter(|index| self.is_window(index));
        windows.flat_map(Index::loops).filter(|&own| self.is_reduced(own)).collect()
    }

    fn extent(&self, own: usize) -> Option<i64> {
        own.checked_sub(self.sizes.len()).map_or_else(|| self.sizes[own].fixed(), |tap| Some(self.over[tap]))
    }

    /// The innermost dimension of a factor, with its size in bytes.
    fn innermost(&self, network: &Network, side: usize) -> Option<(&Index, i64)> {
        let own = &network[self.reads[side].tensor];
        let dim = *own.long(&own.order).last()?;
        Some((&self.reads[side].indices[dim], own.sizes[dim].fixed()? * own.element.bytes()))
    }

    /// Whether a row of a window is long, and starts on a word, as the patches of a vision transformer do.
    fn has_long_rows(&self, network: &Network) -> bool {
        self.innermost(network, 0).is_some_and(|(index, row_bytes)| {
            let bytes = self.reads[0].element.bytes();
            let suits = |(&own, &step): (&usize, &i64)| match self.is_reduced(own) {
                true => step == 1 && self.extent(own).is_some_and(|taps| taps % DEPTH == 0),
                false => step * bytes % WORD_BYTES == 0,
            };
            self.is_window(index) && index.steps.iter().all(suits) && row_bytes % WORD_BYTES == 0
        })
    }

    /// Whether the factor's innermost dimension is whole words, and no window.
    fn is_addressable(&self, network: &Network, side: usize) -> bool {
        self.innermost(network, side).is_some_and(|(index, bytes)| {
            bytes % WORD_BYTES == 0 && index.loops().all(|own| !self.taps().contains(&own))
        })
    }

    /// Whether anything is to be gained: DMAs move whole words of any layout.
    pub fn needs_work(&self, network: &Network, rounds: bool) -> bool {
        let is_narrow = rounds || self.reads.iter().any(|read| read.element.bytes() < WORD_BYTES);
        let has_border = matches!(network[self.reads[0].tensor].kind, Kind::Assembly(..));
        let is_addressable = (0..2).all(|side| self.is_addressable(network, side));
        is_narrow && (has_border || !is_addressable || self.rows_to_part(network.device).is_some())
    }

    fn set(&mut self, network: &Network, side: usize, tensor: Id) {
        let read = Read { tensor, element: network[tensor].element, ..self.reads[side].clone() };
        self.factors[side] = self.factors[side].replace(&self.reads[side], &read);
        self.reads[side] = read;
    }

    /// Stores each f32 factor as bf16.
    pub fn round(&mut self, network: &mut Network) {
        for side in 0..2 {
            if matches!(self.factors[side], Term::Read(Read { element: Element::F32, .. })) {
                let border = |value: Scalar| Scalar {
                    element: Element::Bf16,
                    bits: bf16::from_f32(f32::from_bits(value.bits as u32)).to_bits().into(),
                };
                let rounded = network.within_border(self.reads[side].tensor, &border, &|network, id| {
                    network.map(network[id].sizes.clone(), network.whole(id).cast(Plain::TruncF, Element::Bf16))
                });
                self.set(network, side, rounded);
                self.factors[side] = self.factors[side].clone().cast(Plain::ExtF, Element::F32);
            }
        }
    }

    /// The sums. If `adds_taps`, a window may get more taps, whose weights are zero.
    pub fn sums(mut self, network: &mut Network<'c>, op: Plain, start: Scalar, adds_taps: bool) -> Id {
        if !self.has_long_rows(network) {
            self.put_channels_last(network);
            self.fill_words(network, adds_taps);
        }
        if let Some(rows) = self.rows_to_part(network.device) {
            return self.sums_by_rows(network, op, start, rows);
        }
        let (order, kind) = (self.order(), Kind::Reduce(products(op, start, self.factors, self.over)));
        network.add(Tensor { element: start.element, sizes: self.sizes, order, kind })
    }

    /// The order of the sums, with the filters last.
    fn order(&self) -> Vec<usize> {
        let mut order = natural(self.sizes.len());
        order.sort_by_key(|own| self.reads[1].loops().contains(own));
        order
    }

    /// Reads a copy of only the rows that a strided window of one tap touches, which is to be stored in `order`.
    fn skip_rows(&mut self, network: &mut Network<'c>, order: &[usize]) {
        let (old, own) = (self.reads[0].clone(), network[self.reads[0].tensor].clone());
        let (mut sizes, mut taken, mut indices) = (own.sizes.clone(), Index::all(order.len()), old.indices.clone());
        // Along the innermost dimension a DMA cannot skip less than a word.
        for &dim in own.long(&own.order).iter().rev().skip(1) {
            let mut steps = old.indices[dim].steps.iter().filter(|&(&at, _)| self.extent(at) != Some(1));
            if let (Some((&at, &step @ 2..)), None) = (steps.next(), steps.next())
                && !self.is_reduced(at)
            {
                taken[dim] = Index { steps: [(dim, step)].into(), ..old.indices[dim] };
                (sizes[dim], indices[dim].constant) = (self.sizes[at], 0);
                indices[dim].steps.insert(at, 1);
            }
        }
        let is_relaid = network.ids().any(|id| network[id].kind == Kind::Relaid(network.whole(old.tensor)));
        let is_due = own.long(&own.order) != own.long(order) && matches!(own.kind, Kind::Given(_)) && !is_relaid;
        if is_due && indices != old.indices {
            let kind = Kind::Relaid(network.read(old.tensor, taken));
            let tensor = network.add(Tensor { sizes, order: order.to_vec(), kind, ..own });
            self.reads[0] = Read { tensor, indices, ..old.clone() };
            self.factors[0] = self.factors[0].replace(&old, &self.reads[0]);
        }
    }

    fn put_channels_last(&mut self, network: &mut Network<'c>) {
        let Read { tensor, indices, .. } = &self.reads[0];
        let mut order = network[*tensor].order.clone();
        order.sort_by_key(|&dim| self.is_channel(&indices[dim]));

        // The weights' taps and channels follow the image's, so that the two are one run in both.
        let is_summed = |own: usize| self.is_reduced(own) && self.extent(own) != Some(1);
        let channels = || indices.iter().filter(|own| self.is_channel(own)).flat_map(Index::loops);
        let mixes_channels = channels().any(is_summed) || channels().all(|own| self.extent(own) == Some(1));
        let position = |own: usize| order.iter().position(|&dim| indices[dim].steps.contains_key(&own));
        let mut weights_order = natural(self.reads[1].indices.len());
        weights_order.sort_by_key(|&dim| match self.reads[1].indices[dim].loops().last() {
            Some(own) if self.is_reduced(own) => position(own),
            _ => (!mixes_channels).then_some(usize::MAX),
        });
        self.skip_rows(network, &order);
        let image = network.in_order(self.reads[0].tensor, &order);
        self.set(network, 0, image);
        if network.constant[self.reads[1].tensor] || !self.is_addressable(network, 1) {
            let weights = network.in_order(self.reads[1].tensor, &weights_order);
            self.set(network, 1, weights);
        }
    }

    /// For each factor, the one dimension that a loop moves along.
    fn dims_of(&self, own: usize) -> Option<[usize; 2]> {
        let [image, weights] = self.reads.each_ref().map(|read| {
            let mut dims = (0..read.indices.len()).filter(|&dim| read.indices[dim].steps.contains_key(&own));
            dims.next().filter(|&dim| dims.next().is_none() && read.indices[dim].steps[&own] == 1)
        });
        let is_alone = self.factors.iter().all(|factor| factor.reads().len() == 1);
        Some([image?, weights?]).filter(|_| is_alone)
    }

    /// Adds channels of zeros to a pixel of a few, such as an RGB one, until it is one word or two.
    fn fill_words(&mut self, network: &mut Network<'c>, adds_taps: bool) -> Option<()> {
        let (image, rank) = (self.reads[0].clone(), self.sizes.len());
        let mut channels = image.indices.iter().filter(|index| self.is_channel(index));
        let channel = channels.next()?.as_loop().filter(|&own| self.is_reduced(own) && channels.next().is_none())?;
        let (dims, count, bytes) = (self.dims_of(channel)?, self.over[channel - rank], image.element.bytes());
        let filled = (count * bytes + WORD_BYTES - 1) / WORD_BYTES * WORD_BYTES / bytes;
        let is_plain = |side: usize| {
            let (read, own) = (&self.reads[side], &network[self.reads[side].tensor]);
            let is_last = own.long(&own.order).last() == Some(&dims[side]) || count == 1;
            let is_extended = matches!(self.factors[side].parts(), None | Some((_, [Term::Read(_)])));
            let is_whole = own.sizes[dims[side]] == Size::Fixed(count);
            is_last && is_extended && is_whole && read.element == image.element && read.element != Element::I1
        };
        (filled > count && filled * bytes <= 2 * WORD_BYTES && (0..2).all(is_plain)).then_some(())?;

        let row = *network[image.tensor].order.iter().rfind(|&&dim| self.is_window(&image.indices[dim]))?;
        let tap = image.indices[row].loops().last().filter(|&tap| adds_taps && self.is_reduced(tap));
        if let Some(tap) = tap
            && let Some(tap_dims) = self.dims_of(tap)
            && let Some(size) = network[image.tensor].sizes[row].fixed()
        {
            let taps = self.over[tap - rank];
            let more = (0..DEPTH).find(|more| (taps + more) * filled % DEPTH == 0)?;
            let reach = |(&own, &step): (&usize, &i64)| Some(step * (self.extent(own)? - 1));
            let end = image.indices[row].steps.iter().map(reach).sum::<Option<i64>>().unwrap_or(size);
            let weights = &network[self.reads[1].tensor];
            if weights.sizes[tap_dims[1]] == Size::Fixed(taps) && !matches!(weights.kind, Kind::Assembly(..)) {
                for (side, size) in [(0, image.indices[row].constant + end + more + 1), (1, taps + more)] {
                    let longer = network.extended(self.reads[side].tensor, tap_dims[side], size);
                    self.set(network, side, longer);
                }
                self.over[tap - rank] += more;
            }
        }
        for (side, dim) in dims.into_iter().enumerate() {
            let packed = packed(network, self.reads[side].tensor, dim, filled);
            self.set(network, side, packed);
        }
        self.over[channel - rank] = filled;
        Some(())
    }
}

fn products(op: Plain, start: Scalar, [image, weights]: [Term; 2], over: Vec<i64>) -> Reduction {
    Reduction { op, start, term: image.with(if op == Plain::AddF { Plain::MulF } else { Plain::MulI }, weights), over }
}

/// A pooling's term over its input with the channels last, if its windows cut narrow rows and its channels are words.
pub fn pooled(network: &mut Network, term: &Term) -> Option<Term> {
    let read = term.main_read().filter(|read| (8..32).contains(&read.element.stored_bits()))?;
    let own = &network[read.tensor];
    let (windows, others): (Vec<usize>, Vec<usize>) =
        own.long(&own.order).into_iter().partition(|&dim| read.indices[dim].steps.len() > 1);
    let channel = *others.last().filter(|_| own.long(&own.order).last() == windows.last())?;
    (own.sizes[channel].fixed()? * read.element.bytes() % WORD_BYTES == 0).then_some(())?;
    let mut order = own.order.clone();
    order.sort_by_key(|&dim| dim == channel);
    let tensor = network.in_order(read.tensor, &order);
    Some(term.replace(read, &Read { tensor, ..read.clone() }))
}

/// The tensor with `filled` elements along `dim`, which comes last. A core joins them by shifts, a word to a lane.
fn packed<'c>(network: &mut Network<'c>, id: Id, dim: usize, filled: i64) -> Id {
    let Tensor { element, mut sizes, mut order, kind } = network[id].clone();
    let (count, bits) = (sizes[dim].spelt(), i64::from(element.bits()));
    let word = if filled * bits == 32 { Element::I32 } else { Element::I64 };
    order.sort_by_key(|&own| own == dim);
    let pack = |network: &mut Network<'c>, id: Id| {
        let mut sizes = network[id].sizes.clone();
        sizes[dim] = ONE;
        let channel = |network: &Network, index: Index| {
            let mut indices = Index::all(sizes.len());
            indices[dim] = index;
            let value = recomputed(network, network.read(id, indices));
            let value = if element.is_float() { value.cast(Plain::Bitcast, Element::I16) } else { value };
            value.resized(Plain::ExtUI, word)
        };
        let shifted = |at: i64| match channel(network, Index::fixed(at)) {
            value if at == 0 => value,
            value => value.with(Plain::ShL, Term::integer(word, at * bits)),
        };
        let mut kind = Kind::Relaid((1..count).fold(shifted(0), |low, at| low.with(Plain::Or, shifted(at))));
        // Channels that lie side by side would each be a transfer of single words. A reduction takes them together.
        let (over, each) = (sizes.len(), channel(network, Index::of(sizes.len())));
        if count > 1 && each.main_read().is_some_and(|read| network.runs_along(read, over)) {
            let shifts = network.table(&Vec::from_iter((0..count).map(|at| Term::integer(word, at * bits))));
            let term = each.with(Plain::ShL, network.read(shifts, vec![Index::of(over)]));
            kind = Kind::Reduce(Reduction { op: Plain::Or, start: Scalar::zero(word), term, over: vec![count] });
        }
        network.add(Tensor { element: word, sizes, order: order.clone(), kind })
    };
    sizes[dim] = ONE;
    let words = match kind {
        Kind::Assembly(parts, Some(around))
            if parts.iter().all(|own| network[own.tensor].sizes[dim].spelt() == count) =>
        {
            let parts = parts.into_iter().map(|part| Part { tensor: pack(network, part.tensor), ..part }).collect();
            let bits = (0..count).fold(0, |word, at| word | around.bits << (at * bits));
            network.assembly(sizes.clone(), parts, Some(Scalar { element: word, bits }))
        }
        _ => pack(network, id),
    };
    sizes[dim] = Size::Fixed(filled);
    network.add(Tensor { element, sizes, order, kind: Kind::Alias(words, None) })
}

/// The term over what the maps that it reads start from, while it stays short.
fn recomputed(network: &Network, term: Term) -> Term {
    let earlier = term.replace_reads(&mut |read| match &network[read.tensor].kind {
        Kind::Map(own) | Kind::Relaid(own) if own.reads().len() == 1 => own.at(&read.indices),
        _ => Term::Read(read.clone()),
    });
    if earlier == term || earlier.nodes().len() > MAX_PACKED_NODES { term } else { recomputed(network, earlier) }
}
