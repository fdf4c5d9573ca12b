//! The body of a plain contraction, and how its factors are read.

use crate::body::{Body, NodeId, Op, Plain, Source};
use crate::{Element, blocks};

/// How a factor of a [`Product`] is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Factor {
    pub element: Element,
    /// Set only for an integer that is zero-extended.
    pub unsigned: bool,
    /// Whether its bytes are the mantissas of [`blocks`]. Their exponents are then the product's third operand.
    pub in_blocks: bool,
}

impl Factor {
    pub const BLOCKS: Factor = Factor { element: Element::I8, unsigned: false, in_blocks: true };

    /// A float, or a signed integer.
    pub fn of(element: Element) -> Factor {
        Factor { element, unsigned: false, in_blocks: false }
    }
}

const EXPONENTS: usize = 2;

/// The body of a plain contraction: `sum + extend(lhs) * extend(rhs)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub lhs: Factor,
    pub rhs: Factor,
    pub sum: Element,
}

impl Product {
    pub fn side_in_blocks(self) -> Option<usize> {
        [self.lhs, self.rhs].iter().position(|factor| factor.in_blocks)
    }

    /// The one spelling that the code generator recognises.
    pub fn body(self) -> Body {
        let mut body = Body::default();
        let mut extended = |position: usize, factor: Factor| {
            let value = body.add(factor.element, Source::Argument(position));
            let extension = match factor {
                Factor { in_blocks: true, .. } => {
                    let exponent = body.add(factor.element, Source::Argument(EXPONENTS));
                    return blocks::decode(&mut body, [value, exponent]);
                }
                _ if factor.element == self.sum => return value,
                _ if self.sum.is_float() => Plain::ExtF,
                Factor { unsigned: true, .. } => Plain::ExtUI,
                Factor { unsigned: false, .. } => Plain::ExtSI,
            };
            body.apply(self.sum, Op::Plain(extension), &[value])
        };
        let factors = [extended(0, self.lhs), extended(1, self.rhs)];
        let (multiply, add) = if self.sum.is_float() { (Plain::MulF, Plain::AddF) } else { (Plain::MulI, Plain::AddI) };
        let product = body.apply(self.sum, Op::Plain(multiply), &factors);
        let sum = body.add(self.sum, Source::Argument(2 + usize::from(self.side_in_blocks().is_some())));
        body.results = vec![body.apply(self.sum, Op::Plain(add), &[sum, product])];
        body
    }

    /// The types of a contraction whose factors are its first two operands, as they are or extended.
    pub fn of(body: &Body) -> Option<Product> {
        let &[result] = body.results.as_slice() else { return None };
        let factor = |id: NodeId, position: usize| {
            if blocks::operands(body, id) == Some([position, EXPONENTS]) {
                return Some(Factor::BLOCKS);
            }
            let (value, unsigned) = match &body.node(id).source {
                Source::Apply(Op::Plain(op @ (Plain::ExtF | Plain::ExtSI | Plain::ExtUI)), operands) => {
                    (body.node(*operands.first()?), *op == Plain::ExtUI)
                }
                _ => (body.node(id), false),
            };
            (value.source == Source::Argument(position)).then_some(Factor { unsigned, ..Factor::of(value.element) })
        };
        let has_exponents = body.reads(EXPONENTS + 1);
        let (op, term) = body.reduction(result, 2 + usize::from(has_exponents))?;
        let [lhs, rhs] = body.factors(op, term)?;
        let product = Product { lhs: factor(lhs, 0)?, rhs: factor(rhs, 1)?, sum: body.node(result).element };
        (product.side_in_blocks().is_some() == has_exponents).then_some(product)
    }
}
