//! Turns a read that no DMA can follow into reads that one can.
//!
//! A read that turns with a short loop chooses among one read for each step. Any other is a search: the cores pass over
//! the whole dimension, and keep the bits of the element whose position matches. That is exact for every value, and an
//! index out of range gives zero. Where many rows are searched alike, their bytes are multiplied by a matrix of zeros and
//! ones instead.

use aie_ir::body::{IntPredicate, NodeId, Op as Apply, Plain, Source};
use aie_ir::{Element, Scalar};

use super::site::{Size, tensor_type};
use super::{Formula, Read, Role};
use crate::error::Result;
use crate::ir::scalar::signed;
use crate::mlir::{Value, dense_literal};

/// Each choice is one more operand.
const MAX_CHOICES: i64 = 4;
const MAX_TABLE: i64 = 1 << 16;
const MIN_PRODUCT_SIDE: i64 = 16;
const MAX_MATRIX_BYTES: i64 = 1 << 22;
/// About how much faster a product is than comparisons.
const PRODUCT_GAIN: i64 = 16;

impl<'c> Formula<'c> {
    /// The same term, with only reads that a DMA can follow.
    pub(super) fn walked(&self, term: NodeId) -> Result<NodeId> {
        if self.only_walks(&[term]) {
            return Ok(term);
        }
        // A resize's weights must agree with the tabulated indices, which a core's own rounding might not.
        let term = self.with_tables(term, |id| self.needs_floats(id))?;
        self.try_rewrite(term, |_, id| match self.as_read(id).filter(|read| !self.is_walk(read)) {
            Some(read) => self.chosen(id).map_or_else(|| self.searched(read), Ok),
            None => Ok(id),
        })
    }

    /// The comparisons that a term's searches take for each of its points, if that is static.
    pub fn search_length(&self, term: NodeId) -> Option<i64> {
        let mut longest = 1;
        for (_, read) in self.reads_of(&[term]).into_iter().filter(|(id, _)| self.chosen(*id).is_none()) {
            let sizes = Size::all_of(read.source);
            for (dims, step) in self.steps(&read) {
                let length = dims.iter().try_fold(1i64, |length, &dim| length.checked_mul(sizes[dim].fixed()?))?;
                longest = longest.max(if self.is_product(&step, &dims) { length / PRODUCT_GAIN } else { length });
            }
        }
        Some(longest)
    }

    fn chosen(&self, read: NodeId) -> Option<NodeId> {
        self.loops_of(&[read]).into_iter().find_map(|at| {
            let steps = 0..self.extent(at).fixed().filter(|&extent| extent <= MAX_CHOICES)?;
            let choice = |step| {
                let choice = self.substitute(read, &[(self.index(at), self.integer(Element::I64, step))]);
                self.only_walks(&[choice]).then_some(choice)
            };
            Some(self.choose(self.index(at), &steps.map(choice).collect::<Option<Vec<_>>>()?))
        })
    }

    /// The one of `choices` that an index names.
    pub fn choose(&self, index: NodeId, choices: &[NodeId]) -> NodeId {
        let index = self.cast(index, Element::I32);
        let is = |step: usize| self.compare(IntPredicate::Eq, index, self.integer(Element::I32, step as i64));
        (1..choices.len()).fold(choices[0], |earlier, step| self.select(is(step), choices[step], earlier))
    }

    /// The dimensions to search, one group after another. Those whose indices share a loop are searched together.
    fn searches(&self, read: &Read<'c>) -> Vec<Vec<usize>> {
        let walks = self.walks(read);
        let dims: Vec<usize> = (0..walks.len()).filter(|&dim| walks[dim].is_none()).collect();
        let count = |dims: &[usize]| self.loops_of(&Vec::from_iter(dims.iter().map(|&dim| read.indices[dim]))).len();
        match dims.chunks(1).map(count).sum::<usize>() == count(&dims) {
            true => dims.chunks(1).map(<[usize]>::to_vec).collect(),
            false => vec![dims],
        }
    }

    /// Whether a search of these dimensions suits a product of bytes.
    fn is_product(&self, read: &Read<'c>, dims: &[usize]) -> bool {
        let suits = || {
            let (sizes, &[dim]) = (Size::all_of(read.source), dims) else { return None };
            let (length, last) = (sizes[dim].fixed()?, sizes.len() - 1);
            let bytes = read.source.r#type().element().filter(|&element| element != Element::I1)?.bytes();
            let others = |dim: usize| self.loops_of(&[&read.indices[..dim], &read.indices[dim + 1..]].concat());
            // The last dimension becomes one of bytes, so it needs a loop of its own.
            let &[along] = &self.loops_of(&[read.indices[last]])[..] else { return None };
            let row =
                self.extent(along).fixed().filter(|row| row * bytes % 4 == 0 && !others(last).contains(&along))?;
            let own = self.loops_of(&[read.indices[dim]]);
            let (picks, uses) = (self.points(&own)?, self.points(&others(dim)).unwrap_or(i64::MAX));
            let is_apart = others(dim).iter().all(|at| !own.contains(at));
            let fits = match dim == last {
                true => length * bytes % 4 == 0 && length * bytes * row * bytes <= MAX_MATRIX_BYTES,
                false => {
                    let is_whole = sizes[last] == Size::Fixed(row) && read.indices[last] == self.index(along);
                    let has_words = length % 4 == 0 || self.table(read.indices[dim], &[]).is_some();
                    is_whole && has_words && row * bytes >= MIN_PRODUCT_SIDE && picks * length <= MAX_MATRIX_BYTES
                }
            };
            Some(fits && is_apart && [length, picks, uses].iter().all(|&side| side >= MIN_PRODUCT_SIDE))
        };
        suits().unwrap_or(false)
    }

    /// The reads by which each search starts. The dimensions that a later one takes are kept whole.
    fn steps(&self, read: &Read<'c>) -> Vec<(Vec<usize>, Read<'c>)> {
        let (sizes, searches) = (Size::all_of(read.source), self.searches(read));
        let mut step = read.clone();
        searches.iter().flatten().for_each(|&dim| step.indices[dim] = self.index(self.add_loop(sizes[dim])));
        let take = |dims: Vec<usize>| {
            dims.iter().for_each(|&dim| step.indices[dim] = read.indices[dim]);
            (dims, step.clone())
        };
        searches.into_iter().map(take).collect()
    }

    fn searched(&self, read: Read<'c>) -> Result<NodeId> {
        let steps = self.steps(&read);
        let mut found = steps[0].1.clone();
        for (position, (dims, step)) in steps.iter().enumerate() {
            // After the first search, each dimension is the loop that ran over it.
            let wanted = |&dim: &usize| steps[position.max(1) - 1].1.indices[dim];
            let pairs = Vec::from_iter(dims.iter().map(|dim| (wanted(dim), step.indices[*dim])));
            let dims: Vec<usize> = match position {
                0 => dims.clone(),
                _ => pairs.iter().filter_map(|pair| found.indices.iter().position(|&index| index == pair.0)).collect(),
            };
            dims.iter().zip(&pairs).for_each(|(&dim, pair)| found.indices[dim] = pair.1);
            found = self.search(&found, &dims)?;
        }
        Ok(self.add_read(found))
    }

    /// A read of a new tensor, which holds what `read` finds in these dimensions.
    fn search(&self, read: &Read<'c>, dims: &[usize]) -> Result<Read<'c>> {
        let (sizes, mut loops) = (Size::all_of(read.source), Vec::new());
        for at in read.indices.iter().flat_map(|&index| self.loops_of(&[index])) {
            loops.extend(Some(at).filter(|at| !loops.contains(at)));
        }
        let source = if self.is_product(read, dims) {
            self.multiplied(read, dims[0], &loops)?
        } else {
            let (mut passing, mut matches, mut over) = (read.clone(), Vec::new(), Vec::new());
            for &dim in dims {
                over.push(self.add_loop(sizes[dim]));
                passing.indices[dim] = self.index(over[over.len() - 1]);
                let position = self.cast(passing.indices[dim], Element::I32);
                matches.push(self.compare(IntPredicate::Eq, self.narrow_index(read.indices[dim])?, position));
            }
            self.map(&loops, self.only_match(&loops, self.all(matches), self.add_read(passing), &over)?)?
        };
        Ok(Read { source, indices: self.indices(&loops), role: Role::Whole })
    }

    /// The value at the one point of `over` that matches, or zero if none does.
    pub fn only_match(&self, loops: &[usize], matches: NodeId, value: NodeId, over: &[usize]) -> Result<NodeId> {
        let word = if self.element(value) == Element::I64 { Element::I64 } else { Element::I32 };
        let bits = self.select(matches, self.bits_as(value, word), self.constant(Scalar::zero(word)));
        Ok(self.bits_as(self.reduce(loops, Plain::Or, bits, over)?, self.element(value)))
    }

    fn multiplied(&self, read: &Read<'c>, dim: usize, loops: &[usize]) -> Result<Value<'c>> {
        let (element, last) = (self.element(self.add_read(read.clone())), read.indices.len() - 1);
        let (width, along) = (element.bytes(), loops[loops.len() - 1]);
        let [length, row] = [Size::all_of(read.source)[last], self.extent(along)].map(|size| size.fixed().unwrap_or(0));
        let mut bytes = Read { source: self.site.bitcast(read.source, length * width, Element::I8)?, ..read.clone() };
        let byte = self.add_loop(Size::Fixed(row * width));
        let over = self.add_loop(Size::all_of(bytes.source)[dim]);
        (bytes.indices[last], bytes.indices[dim]) = (self.index(byte), self.index(over));
        let mut wanted = read.indices[dim];
        if dim == last {
            let element =
                self.substitute(wanted, &[(self.index(along), self.apply_by(Plain::DivSI, self.index(byte), width))]);
            wanted = self.apply(
                Plain::AddI,
                self.apply_by(Plain::MulI, element, width),
                self.apply_by(Plain::RemSI, self.index(byte), width),
            );
        }
        let matches =
            self.compare(IntPredicate::Eq, self.narrow_index(wanted)?, self.cast(self.index(over), Element::I32));
        let ones = self.bits_as(matches, Element::I8);
        let ones = self.tabulated(ones, Element::I8)?.map_or_else(|| self.keep(ones), Ok)?;
        let [ones, bytes] = [ones, self.add_read(bytes)].map(|factor| self.cast(factor, Element::I32));
        let loops = [&loops[..loops.len() - 1], &[byte]].concat();
        let sums = self.reduce(&loops, Plain::AddI, self.apply(Plain::MulI, ones, bytes), &[over])?;
        self.site.bitcast(self.map(&loops, self.cast(sums, Element::I8))?, row, element)
    }

    /// An index in 32 bits, computed once rather than at each step of a search.
    fn narrow_index(&self, index: NodeId) -> Result<NodeId> {
        let narrow = self.cast(index, Element::I32);
        match self.tabulated(narrow, Element::I32)? {
            Some(table) => Ok(table),
            None if self.as_read(narrow).is_some() || self.loops_of(&[narrow]).is_empty() => Ok(narrow),
            None => self.keep(narrow),
        }
    }

    pub fn needs_floats(&self, term: NodeId) -> bool {
        self.cone(&[term], |_| false).iter().any(|&inner| self.element(inner).is_float())
    }

    /// Tabulates the parts of a term that follow from the loops alone, and that are `wanted`.
    pub fn with_tables(&self, term: NodeId, wanted: impl Fn(NodeId) -> bool) -> Result<NodeId> {
        let is_table = |id: NodeId| {
            let loops = self.loops_of(&[id]);
            matches!(self.node(id).source, Source::Apply(..))
                && self.points(&loops).is_some_and(|points| points <= MAX_TABLE)
                && wanted(id)
                && self.table(id, &loops).is_some()
        };
        let mut pairs = Vec::new();
        for id in self.cone(&[term], |id| self.as_read(id).is_some() || is_table(id)) {
            pairs.extend(if is_table(id) { self.tabulated(id, Element::I32)?.map(|table| (id, table)) } else { None });
        }
        // Indices stay as they are, so that those that are linear are still seen to be.
        let is_static = |read: &Read| read.indices.iter().all(|&index| self.table(index, &[]).is_some());
        let reads = self.reads_of(&[term]).into_iter().filter(|(_, read)| is_static(read));
        pairs.extend(reads.map(|(id, _)| (id, id)));
        Ok(self.substitute(term, &pairs))
    }

    /// The term as a read of a constant, if its values are known. Unless they need 64 bits, they are `stored` so.
    fn tabulated(&self, id: NodeId, stored: Element) -> Result<Option<NodeId>> {
        let mut loops = self.loops_of(&[id]);
        loops.retain(|&at| self.extent(at) != Size::Fixed(1));
        let Some(table) = self.table(id, &loops) else { return Ok(None) };
        self.stored(&table, &loops, stored).map(Some)
    }

    /// A read of a constant that holds a value for each point of `loops`.
    pub fn stored(&self, table: &[Scalar], loops: &[usize], stored: Element) -> Result<NodeId> {
        if table.iter().all(|value| *value == table[0]) {
            return Ok(self.constant(table[0]));
        }
        let element = table[0].element;
        let is_narrow = table.iter().all(|&value| i32::try_from(signed(value)).is_ok());
        let stored = if is_narrow { stored } else { Element::I64 };
        let bytes =
            table.iter().flat_map(|&value| signed(value).to_le_bytes().into_iter().take(stored.bytes() as usize));
        let (of, literal) = (tensor_type(&self.extents(loops), stored), dense_literal(&Vec::from_iter(bytes)));
        let source = self.site.op(&of, |_| format!("arith.constant {literal} : {of}"))?;
        let read = self.add_read(Read { source, indices: self.indices(loops), role: Role::Whole });
        Ok(match element {
            Element::I64 if is_narrow => self.typed(element, Apply::Plain(Plain::ExtSI), &[read]),
            _ => self.bits_as(read, element),
        })
    }
}
