//! Named, typed fields in canonical bytes: equal fields give equal bytes, and different ones never do.
//!
//! ```text
//! key    = field*                        in the order of their names
//! field  = number(size + 1) name value
//! value  = NONE | FALSE | TRUE | NATURAL number | NEGATIVE number(-1 - n) | FLOAT bits[8] | DIGEST blake3[32]
//!        | STRING number(size) bytes | BYTES number(size) bytes | LIST value* END | MAP field* END
//! number = LEB128, as short as it can be
//! ```

pub const MAX_DEPTH: usize = 64;

/// Part of the stored format: these never change.
pub mod tag {
    pub const END: u8 = 0;
    pub const NONE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const TRUE: u8 = 3;
    pub const NATURAL: u8 = 4;
    pub const NEGATIVE: u8 = 5;
    pub const FLOAT: u8 = 6;
    pub const STRING: u8 = 7;
    pub const BYTES: u8 = 8;
    pub const DIGEST: u8 = 9;
    pub const LIST: u8 = 10;
    pub const MAP: u8 = 11;
    /// Never stored.
    pub const STATE: u8 = 255;
}

pub fn push_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Takes a number from the front of `rest`.
pub fn take_number(rest: &mut &[u8]) -> Option<u64> {
    let digits = rest.split_off(..=rest.iter().take(10).position(|byte| byte & 0x80 == 0)?)?;
    let number = digits.iter().rev().fold(0, |number, digit| number << 7 | u128::from(digit & 0x7f));
    number.try_into().ok().filter(|_| digits.len() == 1 || digits.last() != Some(&0))
}
