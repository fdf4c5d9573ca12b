//! Quantities that must not be mixed.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use serde::{Deserialize, Serialize};

pub const WORD_BYTES: u32 = 4;

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident($number:ty), $plural:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $number);

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl Mul<$number> for $name {
            type Output = Self;
            fn mul(self, factor: $number) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
                terms.fold(Self(0), Add::add)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} {}", self.0, $plural)
            }
        }
    };
}

unit!(
    /// A size or an offset inside a tile.
    Bytes(u32),
    "bytes"
);
unit!(
    /// A count of 32-bit words, the unit that DMAs and streams move.
    Words(u32),
    "words"
);
unit!(
    /// Ticks of the array's clock.
    Cycles(u64),
    "cycles"
);

impl Words {
    pub const fn to_bytes(self) -> Bytes {
        Bytes(self.0 * WORD_BYTES)
    }
}
