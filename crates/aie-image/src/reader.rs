//! Little-endian reading that knows where it is in the file, so that every error names an offset.

use std::fmt::Display;

/// Input that is truncated, corrupt, or uses a part of its format that is not supported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at offset {offset:#x}: {message}")]
pub struct FormatError {
    /// Bytes from the start of the outermost file.
    pub offset: usize,
    pub message: String,
}

/// A part of a file.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    /// Where `bytes` starts in the file.
    origin: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Reader<'a> {
        Reader { bytes, origin: 0 }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn error(self, at: usize, message: impl Display) -> FormatError {
        FormatError { offset: self.origin + at.min(self.bytes.len()), message: message.to_string() }
    }

    /// The `length` bytes at `at`, which hold `what`.
    pub fn part(self, at: usize, length: usize, what: &str) -> Result<Reader<'a>, FormatError> {
        match self.bytes.get(at..).and_then(|rest| rest.get(..length)) {
            Some(bytes) => Ok(Reader { bytes, origin: self.origin + at }),
            None => {
                let left = self.bytes.len().saturating_sub(at);
                Err(self.error(at, format_args!("{what} is cut short: it needs {length} bytes and {left} are left")))
            }
        }
    }

    /// The `N` words at `at`, which hold `what`.
    pub fn words_at<const N: usize>(self, at: usize, what: &str) -> Result<[u32; N], FormatError> {
        let (words, _) = self.part(at, 4 * N, what)?.bytes.as_chunks();
        Ok(std::array::from_fn(|index| u32::from_le_bytes(words[index])))
    }

    pub fn words(self) -> Vec<u32> {
        self.bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
    }

    /// The `N` words at `at`, of which the last is the [`checksum`] of the others.
    pub fn checked_header<const N: usize>(self, at: usize, what: &str) -> Result<[u32; N], FormatError> {
        let header = self.words_at::<N>(at, what)?;
        let (stored, computed) = (header[N - 1], checksum(&header[..N - 1]));
        if stored != computed {
            let message = format_args!("{what} is corrupt: its checksum is {stored:#010x}, not {computed:#010x}");
            return Err(self.error(at + 4 * (N - 1), message));
        }
        Ok(header)
    }

    /// An array address that is stored in two words, of which the high one must be unused.
    pub fn array_address(self, at: usize, low: u32, high: u32) -> Result<u32, FormatError> {
        if high == 0 { Ok(low) } else { Err(self.error(at, format_args!("{high:#x}{low:08x} is outside the array"))) }
    }
}

/// The checksum of CDO and PDI headers.
pub(crate) fn checksum(words: &[u32]) -> u32 {
    !words.iter().fold(0u32, |sum, &word| sum.wrapping_add(word))
}

pub(crate) fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
