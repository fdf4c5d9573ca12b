//! Integer expressions in immediates: numbers, labels, `+ - * /` and parentheses.

use std::collections::HashMap;

use crate::Error;

pub(crate) type Labels<'a> = HashMap<&'a str, i64>;

/// Of signs and parentheses, each of which takes a frame of the stack.
const MAX_DEPTH: usize = 64;

/// Evaluates `text`, which holds no spaces.
pub(crate) fn evaluate(text: &str, labels: &Labels) -> Result<i64, Error> {
    let mut parser = Parser { rest: text, labels, depth: 0 };
    let value = parser.sum().filter(|_| parser.rest.is_empty());
    value.ok_or_else(|| Error(format!("`{text}` is not a number, a known label or arithmetic on them")))
}

struct Parser<'a> {
    rest: &'a str,
    labels: &'a Labels<'a>,
    depth: usize,
}

impl Parser<'_> {
    fn take(&mut self, symbol: char) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<i64>) -> Option<i64> {
        self.depth += 1;
        let value = if self.depth <= MAX_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        value
    }

    fn sum(&mut self) -> Option<i64> {
        let mut value = self.product()?;
        loop {
            if self.take('+') {
                value = value.checked_add(self.product()?)?;
            } else if self.take('-') {
                value = value.checked_sub(self.product()?)?;
            } else {
                return Some(value);
            }
        }
    }

    fn product(&mut self) -> Option<i64> {
        let mut value = self.atom()?;
        loop {
            if self.take('*') {
                value = value.checked_mul(self.atom()?)?;
            } else if self.take('/') {
                value = value.checked_div(self.atom()?)?;
            } else {
                return Some(value);
            }
        }
    }

    fn atom(&mut self) -> Option<i64> {
        if self.take('-') {
            return self.nested(Self::atom)?.checked_neg();
        }
        if self.take('(') {
            return self.nested(Self::sum).filter(|_| self.take(')'));
        }
        let (word, rest) = self.rest.split_at(self.rest.find(['+', '-', '*', '/', ')']).unwrap_or(self.rest.len()));
        self.rest = rest;
        match word.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => word.parse().ok().or_else(|| self.labels.get(word).copied()),
        }
    }
}
