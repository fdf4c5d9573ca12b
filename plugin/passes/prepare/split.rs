//! Shares a long reduction with few results among the cores: each reduces a stretch, and a second op combines those.

use aie_ir::body::{Body, Op as Apply, Plain, Source};
use aie_ir::{Element, Generic, LoopKind, Operand, Subscript};

use crate::error::Result;
use crate::ir::body::read_generic;
use crate::ir::text::{self, Shaped, Text, dimensions};
use crate::mlir::{DYNAMIC, Op, Value};

/// With less to read, a second dispatch takes longer than the idle cores would save.
const LEAST_BYTES: i64 = 128 << 10;
/// Even a small matrix of results has parts for several cores and shims.
const LEAST_MATRIX_BYTES: i64 = 1 << 20;
/// A shorter loop may be a softmax's or a norm's, which is one dispatch only while it is whole.
const LEAST_TERMS: i64 = 4097;
/// The results along a row that keep one core busy, and the rows of a product.
const LANES: i64 = 32;
const PRODUCT_ROWS: i64 = 16;
/// A stretch is whole vectors of any type.
const STRETCH_MULTIPLE: i64 = 64;

fn shape(operand: &Operand<Value>) -> Vec<i64> {
    operand.value.r#type().shape().unwrap_or_default()
}

/// The longest reduced loop, and each loop's extent, if it has `least_terms` and the results are too few for `cores`.
fn starved(generic: &Generic<Value>, cores: i64, least_terms: i64) -> Option<(usize, Vec<i64>)> {
    let extent = |own: usize| {
        let mut dims = generic.operands().flat_map(|operand| operand.subscripts.iter().zip(shape(operand)));
        dims.find(|(subscript, _)| subscript.as_loop() == Some(own)).map(|(_, size)| size)
    };
    let is_plain =
        |operand: &Operand<Value>| !shape(operand).contains(&DYNAMIC) && !operand.value.r#type().has_encoding();
    generic.operands().all(is_plain).then_some(())?;
    let extents = (0..generic.loops.len()).map(extent).collect::<Option<Vec<i64>>>()?;
    let (parallel, reduced): (Vec<usize>, Vec<usize>) =
        (0..extents.len()).partition(|&own| generic.loops[own] == LoopKind::Parallel);
    let long = reduced.into_iter().max_by_key(|&own| extents[own]).filter(|&own| extents[own] >= least_terms)?;

    let varies = |input: &Operand<Value>, own: usize| input.subscripts.iter().any(|at| at.coefficients[own] != 0);
    let read = || generic.inputs.iter().filter(|input| varies(input, long));
    let bytes = |input: &Operand<Value>| {
        let element = input.value.r#type().element().map_or(1, Element::bytes);
        shape(input).into_iter().fold(element, i64::saturating_mul)
    };
    let tiles = |&own: &usize| match () {
        () if read().any(|input| input.subscripts.last().and_then(Subscript::as_loop) == Some(own)) => LANES,
        () if generic.is_contraction() && !read().all(|input| varies(input, own)) => PRODUCT_ROWS,
        () => 1,
    };
    let tiles = parallel.iter().map(|own| (extents[*own] + tiles(own) - 1) / tiles(own)).fold(1, i64::saturating_mul);
    let is_matrix = generic.is_contraction() && parallel.iter().filter(|&&own| extents[own] >= 8).count() > 1;
    let least_bytes = if is_matrix { LEAST_MATRIX_BYTES } else { LEAST_BYTES };
    let is_large = read().map(bytes).fold(0, i64::saturating_add) >= least_bytes;
    (is_large && (1..=cores / 2).contains(&tiles)).then_some((long, extents))
}

pub fn is_due(op: Op, cores: i64) -> bool {
    read_generic(op).is_ok_and(|generic| starved(&generic, cores, LEAST_TERMS).is_some())
}

/// Whether a reduction that is no product would be split if its loops were one.
pub fn has_few_results(op: Op, cores: i64) -> bool {
    let is_plain = |generic: &Generic<Value>| !generic.body.has_index() && super::factors(generic).is_none();
    read_generic(op).is_ok_and(|generic| is_plain(&generic) && starved(&generic, cores, 1).is_some())
}

pub fn split(op: Op, cores: i64) -> Result<()> {
    let Ok(generic) = read_generic(op) else { return Ok(()) };
    let ([output], &[root]) = (&generic.outputs[..], &generic.body.results[..]) else { return Ok(()) };
    let (body, running) = (&generic.body, generic.inputs.len());
    let Some((combiner, _)) = body.reduction(root, running) else { return Ok(()) };
    let element = body.node(root).element;
    let uses_running = |source: &Source| matches!(source, Source::Apply(_, of) if of.iter().any(|&own| body.node(own).source == Source::Argument(running)));
    let is_simple = body.nodes.iter().filter(|node| uses_running(&node.source)).count() == 1
        && !body.has_index()
        // A sum of 16-bit floats is rounded only once.
        && (element == Element::F32 || !matches!(combiner, Plain::AddF | Plain::MulF))
        && generic.operands().all(|own| own.value.r#type().element().is_some() && !own.value.r#type().element_type().is_index());
    let Some((neutral, (long, extents))) =
        aie_plan::identity(combiner, element).zip(starved(&generic, cores, LEAST_TERMS)).filter(|_| is_simple)
    else {
        return Ok(());
    };
    // Stretches that leave nothing over spare a third op.
    let counts = (cores / 2..=cores).rev().chain(cores + 1..4 * cores);
    let count = counts.into_iter().find(|count| extents[long] % (count * PRODUCT_ROWS) == 0).unwrap_or(cores);
    let stretch = match extents[long] % (count * PRODUCT_ROWS) {
        0 => extents[long] / count,
        _ => extents[long] / count / STRETCH_MULTIPLE * STRETCH_MULTIPLE,
    };

    let values: Vec<Value> = generic.operands().map(|operand| operand.value).collect();
    let argument = |(position, operand): (usize, &Operand<Value>)| {
        let (spelling, element) =
            (operand.value.r#type().to_string(), operand.value.r#type().element().unwrap_or(element));
        Operand {
            value: Shaped { name: format!("%arg{position}"), spelling, element },
            subscripts: operand.subscripts.clone(),
        }
    };
    let mut inputs: Vec<_> = generic.operands().enumerate().map(argument).collect();
    let outputs = inputs.split_off(running);
    let whole = Generic { loops: generic.loops.clone(), inputs, outputs, body: body.clone() };
    let mut writer = Writer { text: Text::new(None), element };

    let mut result = whole.outputs[0].value.clone();
    if count * stretch < extents[long] {
        result = writer.stretch(whole.clone(), long, count * stretch, extents[long] - count * stretch);
    }
    let sizes = Vec::from_iter([count].into_iter().chain(shape(output)));
    let (mut partials, neutral) = (writer.empty(&sizes), writer.text.constant(neutral));
    let Shaped { name, spelling, .. } = &partials;
    partials.name =
        writer.text.define(format!("linalg.fill ins({neutral} : {element}) outs({name} : {spelling}) -> {spelling}"));
    let partials = writer.stretch(side_by_side(whole, long, stretch, partials), long + 1, 0, stretch);
    let result = writer.combine(partials, result, sizes.len(), combiner);
    text::replace(op, &values, &writer.text.finish(), &result.name)
}

/// The generic with a first loop over stretches of loop `long`, each of which has a result in `partials`.
fn side_by_side(mut generic: Generic<Shaped>, long: usize, stretch: i64, partials: Shaped) -> Generic<Shaped> {
    for subscript in generic.inputs.iter_mut().chain(&mut generic.outputs).flat_map(|own| &mut own.subscripts) {
        subscript.coefficients.insert(0, subscript.coefficients[long] * stretch);
    }
    generic.loops.insert(0, LoopKind::Parallel);
    generic.outputs[0].subscripts.insert(0, Subscript::of_loop(0, generic.loops.len()));
    generic.outputs[0].value = partials;
    generic
}

struct Writer {
    text: Text,
    element: Element,
}

impl Writer {
    fn empty(&mut self, sizes: &[i64]) -> Shaped {
        let spelling = format!("tensor<{}>", dimensions(sizes.iter().copied(), self.element));
        Shaped { name: self.text.define(format!("tensor.empty() : {spelling}")), spelling, element: self.element }
    }

    fn write(&mut self, generic: &Generic<Shaped>) -> Shaped {
        let name = self.text.fresh("reduced");
        self.text.generic(generic, Some(&name));
        Shaped { name, ..generic.outputs[0].value.clone() }
    }

    /// The generic over `length` iterations of a loop. An input that nothing reads states that length.
    fn stretch(&mut self, mut generic: Generic<Shaped>, long: usize, start: i64, length: i64) -> Shaped {
        for subscript in generic.inputs.iter_mut().flat_map(|own| &mut own.subscripts) {
            subscript.constant += subscript.coefficients[long] * start;
        }
        for node in &mut generic.body.nodes {
            if node.source == Source::Argument(generic.inputs.len()) {
                node.source = Source::Argument(generic.inputs.len() + 1);
            }
        }
        let subscripts = vec![Subscript::of_loop(long, generic.loops.len())];
        generic.inputs.push(Operand { value: self.empty(&[length]), subscripts });
        self.write(&generic)
    }

    /// Reduces the first dimension of `partials` into `start`.
    fn combine(&mut self, partials: Shaped, start: Shaped, rank: usize, combiner: Plain) -> Shaped {
        let mut body = Body::default();
        let terms = [1, 0].map(|position| body.add(self.element, Source::Argument(position)));
        body.results = vec![body.apply(self.element, Apply::Plain(combiner), &terms)];
        let subscripts = Vec::from_iter((0..rank).map(|dim| Subscript::of_loop((dim + rank - 1) % rank, rank)));
        let mut loops = vec![LoopKind::Parallel; rank];
        loops[rank - 1] = LoopKind::Reduction;
        let outputs = vec![Operand { value: start, subscripts: subscripts[1..].to_vec() }];
        self.write(&Generic { loops, inputs: vec![Operand { value: partials, subscripts }], outputs, body })
    }
}
