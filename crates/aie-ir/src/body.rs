//! The scalar body of a generic, in SSA form.

use crate::{Element, Scalar};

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
