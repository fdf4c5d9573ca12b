//! Integer expressions of push constants and loop counters.

use std::ops::{Add, Div, Mul, Sub};

use serde::{Deserialize, Serialize};

/// Names a loop's counter, which runs from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Counter(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Mul,
    FloorDiv,
    CeilDiv,
    /// The remainder of `FloorDiv`.
    Mod,
    Min,
    Max,
    Or,
}

impl Operator {
    /// `None` on overflow or a divisor that is not positive.
    pub fn apply(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Mul => a.checked_mul(b),
            Self::FloorDiv => (b > 0).then(|| a.div_euclid(b)),
            Self::CeilDiv => (b > 0).then(|| a.div_euclid(b) + i64::from(a.rem_euclid(b) != 0)),
            Self::Mod => (b > 0).then(|| a.rem_euclid(b)),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Or => Some(a | b),
        }
    }
}

/// Build one with [`Expr::binary`] or the arithmetic operators, which fold constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<Token>", try_from = "Vec<Token>")]
pub enum Expr {
    Const(i64),
    /// A 32-bit push constant, zero-extended.
    Push(u32),
    Counter(Counter),
    Binary(Operator, Box<Expr>, Box<Expr>),
}

impl Expr {
    pub fn binary(operator: Operator, a: Expr, b: Expr) -> Expr {
        use Operator::{Add, CeilDiv, FloorDiv, Mod, Mul, Or};
        if let (Some(a), Some(b)) = (a.constant(), b.constant())
            && let Some(value) = operator.apply(a, b)
        {
            return Expr::Const(value);
        }
        match (operator, a.constant(), b.constant()) {
            (Add | Or, Some(0), _) | (Mul, Some(1), _) => b,
            (Add | Or, _, Some(0)) | (Mul | FloorDiv | CeilDiv, _, Some(1)) => a,
            (Mul, Some(0), _) | (Mul, _, Some(0)) | (Mod, _, Some(1)) => Expr::Const(0),
            _ => Expr::Binary(operator, Box::new(a), Box::new(b)),
        }
    }

    pub fn floor_div(self, divisor: impl Into<Expr>) -> Expr {
        Expr::binary(Operator::FloorDiv, self, divisor.into())
    }

    pub fn ceil_div(self, divisor: impl Into<Expr>) -> Expr {
        Expr::binary(Operator::CeilDiv, self, divisor.into())
    }

    pub fn modulo(self, divisor: impl Into<Expr>) -> Expr {
        Expr::binary(Operator::Mod, self, divisor.into())
    }

    pub fn min(self, other: impl Into<Expr>) -> Expr {
        Expr::binary(Operator::Min, self, other.into())
    }

    pub fn max(self, other: impl Into<Expr>) -> Expr {
        Expr::binary(Operator::Max, self, other.into())
    }

    pub fn constant(&self) -> Option<i64> {
        match self {
            Expr::Const(value) => Some(*value),
            _ => None,
        }
    }

    /// Whether its form shows that it is a multiple.
    pub fn is_multiple(&self, of: i64) -> bool {
        match self {
            Expr::Const(value) => value % of == 0,
            Expr::Binary(Operator::Mul, a, b) => a.is_multiple(of) || b.is_multiple(of),
            Expr::Binary(Operator::Add | Operator::Min | Operator::Max, a, b) => a.is_multiple(of) && b.is_multiple(of),
            _ => false,
        }
    }

    pub fn uses(&self, counter: Counter) -> bool {
        match self {
            Expr::Counter(own) => *own == counter,
            Expr::Binary(_, a, b) => a.uses(counter) || b.uses(counter),
            Expr::Const(_) | Expr::Push(_) => false,
        }
    }

    /// Replaces each counter for which `replacement` gives an expression, and folds the result.
    pub fn substitute(&self, replacement: &impl Fn(Counter) -> Option<Expr>) -> Expr {
        match self {
            Expr::Counter(counter) => replacement(*counter).unwrap_or_else(|| self.clone()),
            Expr::Binary(operator, a, b) => {
                Expr::binary(*operator, a.substitute(replacement), b.substitute(replacement))
            }
            Expr::Const(_) | Expr::Push(_) => self.clone(),
        }
    }

    /// `None` if a push constant or a counter is missing, or the arithmetic fails.
    pub fn evaluate(&self, push_constants: &[u32], counters: &[(Counter, i64)]) -> Option<i64> {
        match self {
            Expr::Const(value) => Some(*value),
            Expr::Push(index) => push_constants.get(*index as usize).map(|&value| i64::from(value)),
            Expr::Counter(counter) => counters.iter().rev().find(|(own, _)| own == counter).map(|&(_, value)| value),
            Expr::Binary(operator, a, b) => {
                operator.apply(a.evaluate(push_constants, counters)?, b.evaluate(push_constants, counters)?)
            }
        }
    }
}

/// `size` steps of `stride` elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    pub size: Expr,
    pub stride: Expr,
}

impl From<i64> for Expr {
    fn from(value: i64) -> Expr {
        Expr::Const(value)
    }
}

impl From<Counter> for Expr {
    fn from(counter: Counter) -> Expr {
        Expr::Counter(counter)
    }
}

impl<T: Into<Expr>> Add<T> for Expr {
    type Output = Expr;
    fn add(self, other: T) -> Expr {
        Expr::binary(Operator::Add, self, other.into())
    }
}

impl<T: Into<Expr>> Mul<T> for Expr {
    type Output = Expr;
    fn mul(self, other: T) -> Expr {
        Expr::binary(Operator::Mul, self, other.into())
    }
}

/// Divides a multiple of the divisor, and keeps an expression linear where its terms show that it is one.
impl Div<i64> for Expr {
    type Output = Expr;
    fn div(self, divisor: i64) -> Expr {
        use Operator::{Add, Max, Min, Mul};
        match self {
            _ if divisor == 1 || !self.is_multiple(divisor) => self.floor_div(divisor),
            Expr::Binary(Mul, a, b) if b.is_multiple(divisor) => *a * (*b / divisor),
            Expr::Binary(Mul, a, b) => *a / divisor * *b,
            Expr::Binary(operator @ (Add | Min | Max), a, b) => Expr::binary(operator, *a / divisor, *b / divisor),
            _ => self.floor_div(divisor),
        }
    }
}

impl<T: Into<Expr>> Sub<T> for Expr {
    type Output = Expr;
    fn sub(self, other: T) -> Expr {
        Expr::binary(Operator::Add, self, Expr::binary(Operator::Mul, other.into(), Expr::Const(-1)))
    }
}

/// An attribute holds an expression in postfix, so that an edited one cannot exhaust the reader's stack.
#[derive(Serialize, Deserialize)]
enum Token {
    Const(i64),
    Push(u32),
    Counter(Counter),
    Apply(Operator),
}

const MAX_DEPTH: usize = 128;

impl From<Expr> for Vec<Token> {
    fn from(expr: Expr) -> Vec<Token> {
        match expr {
            Expr::Const(value) => vec![Token::Const(value)],
            Expr::Push(index) => vec![Token::Push(index)],
            Expr::Counter(counter) => vec![Token::Counter(counter)],
            Expr::Binary(operator, a, b) => {
                Vec::from(*a).into_iter().chain(Vec::from(*b)).chain([Token::Apply(operator)]).collect()
            }
        }
    }
}

impl TryFrom<Vec<Token>> for Expr {
    type Error = &'static str;

    fn try_from(tokens: Vec<Token>) -> Result<Expr, Self::Error> {
        let mut stack: Vec<(Expr, usize)> = Vec::new();
        for token in tokens {
            let entry = match token {
                Token::Const(value) => (Expr::Const(value), 0),
                Token::Push(index) => (Expr::Push(index), 0),
                Token::Counter(counter) => (Expr::Counter(counter), 0),
                Token::Apply(operator) => {
                    let ((b, b_depth), (a, a_depth)) = stack.pop().zip(stack.pop()).ok_or("an operand is missing")?;
                    (Expr::Binary(operator, Box::new(a), Box::new(b)), a_depth.max(b_depth) + 1)
                }
            };
            if entry.1 > MAX_DEPTH {
                return Err("an expression is nested too deeply");
            }
            stack.push(entry);
        }
        stack.pop().filter(|_| stack.is_empty()).map(|(expr, _)| expr).ok_or("an expression must leave one value")
    }
}
