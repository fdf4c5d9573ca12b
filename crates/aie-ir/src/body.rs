//! The scalar body of a generic, in SSA form.

use crate::{Element, Scalar, blocks};

/// The position of a node in its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub usize);

/// Nodes come after their operands. There is one result for each output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Body {
    pub nodes: Vec<Node>,
    pub results: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub element: Element,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The element of the operand at this position: inputs first, then outputs.
    Argument(usize),
    /// The bit pattern, zero-extended.
    Constant(u64),
    /// `linalg.index`: the value of the loop at this position.
    Index(usize),
    Apply(Op, Vec<NodeId>),
}

impl Body {
    /// Adds a node, or finds its twin.
    pub fn add(&mut self, element: Element, source: Source) -> NodeId {
        let node = Node { element, source };
        NodeId(self.nodes.iter().position(|known| *known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        }))
    }

    pub fn apply(&mut self, element: Element, op: Op, operands: &[NodeId]) -> NodeId {
        self.add(element, Source::Apply(op, operands.to_vec()))
    }

    pub fn constant(&mut self, value: Scalar) -> NodeId {
        self.add(value.element, Source::Constant(value.bits))
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    /// The body of a fill.
    pub fn fill(value: Scalar) -> Body {
        Body::single(value.element, Source::Constant(value.bits))
    }

    /// The body of a copy.
    pub fn copy(element: Element) -> Body {
        Body::single(element, Source::Argument(0))
    }

    fn single(element: Element, source: Source) -> Body {
        Body { nodes: vec![Node { element, source }], results: vec![NodeId(0)] }
    }

    /// Splits a result into `op(running, term)`, where `running` is the operand at this position.
    pub fn reduction(&self, result: NodeId, running: usize) -> Option<(Plain, NodeId)> {
        let Source::Apply(Op::Plain(op), operands) = &self.node(result).source else { return None };
        let is_running = |id: NodeId| self.node(id).source == Source::Argument(running);
        match operands[..] {
            [own, term] | [term, own] if is_running(own) => Some((*op, term)),
            _ => None,
        }
    }

    /// The two factors, if combining terms like this one by `op` makes a contraction: a sum of products of different
    /// things. Every part of the compiler that treats contractions apart asks here.
    pub fn factors(&self, op: Plain, term: NodeId) -> Option<[NodeId; 2]> {
        match (op, &self.node(term).source) {
            (Plain::AddI, Source::Apply(Op::Plain(Plain::MulI), factors))
            | (Plain::AddF, Source::Apply(Op::Plain(Plain::MulF), factors)) => {
                factors[..].try_into().ok().filter(|[lhs, rhs]: &[NodeId; 2]| lhs != rhs)
            }
            _ => None,
        }
    }

    /// Whether any node reads the operand at this position. A body holds no node that its results do not need.
    pub fn reads(&self, argument: usize) -> bool {
        self.nodes.iter().any(|node| node.source == Source::Argument(argument))
    }

    /// Whether any node is a loop's index.
    pub fn has_index(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.source, Source::Index(_)))
    }
}

/// Declares an enum whose variants have spellings in MLIR, in the order of their values there.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $spelling:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $spelling,)* }
            }

            pub fn from_name(name: &str) -> Option<$name> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }
        }
    };
}

/// An operation with the meaning that MLIR gives it. A cast's target is its node's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Plain(Plain),
    CompareInt(IntPredicate),
    CompareFloat(FloatPredicate),
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Op::Plain(plain) => plain.name(),
            Op::CompareInt(_) => "arith.cmpi",
            Op::CompareFloat(_) => "arith.cmpf",
        }
    }
}

spelled! {
    /// An operation without attributes.
    Plain {
        AddI = "arith.addi", SubI = "arith.subi", MulI = "arith.muli",
        DivSI = "arith.divsi", DivUI = "arith.divui", RemSI = "arith.remsi", RemUI = "arith.remui",
        And = "arith.andi", Or = "arith.ori", Xor = "arith.xori",
        ShL = "arith.shli", ShRS = "arith.shrsi", ShRU = "arith.shrui",
        MinSI = "arith.minsi", MaxSI = "arith.maxsi", MinUI = "arith.minui", MaxUI = "arith.maxui",
        CeilDivSI = "arith.ceildivsi", CeilDivUI = "arith.ceildivui", FloorDivSI = "arith.floordivsi",
        AbsI = "math.absi", IPowI = "math.ipowi", Ctlz = "math.ctlz", Cttz = "math.cttz", CtPop = "math.ctpop",
        AddF = "arith.addf", SubF = "arith.subf", MulF = "arith.mulf", DivF = "arith.divf", NegF = "arith.negf",
        MinimumF = "arith.minimumf", MaximumF = "arith.maximumf", MinNumF = "arith.minnumf", MaxNumF = "arith.maxnumf",
        Select = "arith.select",
        ExtSI = "arith.extsi", ExtUI = "arith.extui", TruncI = "arith.trunci",
        ExtF = "arith.extf", TruncF = "arith.truncf", Bitcast = "arith.bitcast",
        SIToFP = "arith.sitofp", UIToFP = "arith.uitofp", FPToSI = "arith.fptosi", FPToUI = "arith.fptoui",
        AbsF = "math.absf", Fma = "math.fma", Floor = "math.floor", Ceil = "math.ceil",
        Round = "math.round", RoundEven = "math.roundeven",
        Exp = "math.exp", Log = "math.log", Erf = "math.erf", Tanh = "math.tanh",
        Sqrt = "math.sqrt", Rsqrt = "math.rsqrt", FPowI = "math.fpowi", PowF = "math.powf",
        Exp2 = "math.exp2", ExpM1 = "math.expm1", Log2 = "math.log2", Log10 = "math.log10", Log1p = "math.log1p",
        Cbrt = "math.cbrt", Erfc = "math.erfc", RemF = "arith.remf", Trunc = "math.trunc", CopySign = "math.copysign",
        Sin = "math.sin", Cos = "math.cos", Tan = "math.tan", Asin = "math.asin", Acos = "math.acos",
        Atan = "math.atan", Atan2 = "math.atan2",
        Sinh = "math.sinh", Cosh = "math.cosh", Asinh = "math.asinh", Acosh = "math.acosh", Atanh = "math.atanh",
    }
}

spelled! {
    IntPredicate {
        Eq = "eq", Ne = "ne", Slt = "slt", Sle = "sle", Sgt = "sgt", Sge = "sge",
        Ult = "ult", Ule = "ule", Ugt = "ugt", Uge = "uge",
    }
}

spelled! {
    FloatPredicate {
        False = "false", Oeq = "oeq", Ogt = "ogt", Oge = "oge", Olt = "olt", Ole = "ole", One = "one", Ord = "ord",
        Ueq = "ueq", Ugt = "ugt", Uge = "uge", Ult = "ult", Ule = "ule", Une = "une", Uno = "uno", True = "true",
    }
}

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
