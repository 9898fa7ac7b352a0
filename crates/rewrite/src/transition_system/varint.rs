//! Faster forms of `write_varint` and `read_varint` for short codes. They have no branch on the length, which is
//! unpredictable.

use std::num::NonZeroU32;

use tickwright_core::system::{read_varint, write_varint};

/// A varint of up to three bytes, with its length in the highest byte.
#[derive(Clone, Copy)]
pub(super) struct ShortVarint(NonZeroU32);

impl ShortVarint {
    pub(super) const TWO_BYTE_LIMIT: u64 = 1 << 14;
    const THREE_BYTE_LIMIT: u64 = 1 << 21;

    #[inline(always)]
    pub(super) fn new(code: u64) -> Option<ShortVarint> {
        let bits = if code < ShortVarint::TWO_BYTE_LIMIT {
            let (code, is_long) = (code as u32, u32::from(code >= 0x80));
            code + (code & !0x7f) + (1 << 24) + is_long * (1 << 24 | 0x80)
        } else {
            let code = (code < ShortVarint::THREE_BYTE_LIMIT).then_some(code as u32)?;
            u32::from_le_bytes([code as u8 | 0x80, (code >> 7) as u8 | 0x80, (code >> 14) as u8, 3])
        };
        ShortVarint::from_bits(bits)
    }

    #[inline(always)]
    pub(super) fn from_bits(bits: u32) -> Option<ShortVarint> {
        NonZeroU32::new(bits).map(ShortVarint)
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u32 {
        self.0.get()
    }

    /// The number of its leading little-endian bytes that form the varint.
    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.bits() >> 24) as usize
    }

    #[inline(always)]
    pub(super) fn write_to(self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bits().to_le_bytes());
        out.truncate(start + self.len());
    }
}

#[inline(always)]
pub(super) fn write_code(out: &mut Vec<u8>, code: u64) {
    match ShortVarint::new(code) {
        Some(varint) => varint.write_to(out),
        None => write_varint(out, code),
    }
}

#[inline(always)]
pub(super) fn read_code(bytes: &mut &[u8]) -> u64 {
    match **bytes {
        [first, second, ..] if first & second < 0x80 => {
            let is_long = first >> 7;
            *bytes = &bytes[1 + usize::from(is_long)..];
            u64::from(first & 0x7f) | u64::from(second * is_long) << 7
        }
        _ => read_varint(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_the_bytes_of_plain_varints() {
        for code in (0..40).flat_map(|exponent| [-1, 0, 1, 77].map(|offset| ((1i64 << exponent) + offset) as u64)) {
            let (mut actual, mut expected) = (vec![7], vec![7]);
            write_code(&mut actual, code);
            write_varint(&mut expected, code);
            assert_eq!(actual, expected);
            actual.push(0xff);
            let mut remaining = &actual[1..];
            assert_eq!((read_code(&mut remaining), remaining), (code, &[0xff][..]));
        }
    }
}
