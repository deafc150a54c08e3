//! Keys for people to read.

use std::fmt::{self, Display, Formatter};

use super::borrowed::{Key, KeyKind};
use super::fields::Field;
use super::records;
use crate::text::write_hex;

impl Display for Key<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_text =
            |text: &str| !text.contains(|character: char| character.is_control() && !character.is_whitespace());
        if let Some(object) = self.host_object() {
            write!(f, "host key {:#x}", object.hash())
        } else if let Some(fields) = self.fields() {
            write!(f, "{fields}")
        } else if let (KeyKind::FUSION, Ok(id)) = (self.kind, self.bytes().try_into()) {
            write!(f, "fusion {}", u64::from_ne_bytes(id))
        } else if self.kind == KeyKind::RECORDS {
            let mut records = records::iter(self.bytes()).take_while(|record| record.kind != KeyKind::RECORDS);
            f.write_str("records")?;
            records.try_for_each(|record| write!(f, " {record}"))
        } else if str::from_utf8(self.bytes()).is_ok_and(is_text) {
            write!(f, "{}", Field::String(self.bytes()))
        } else {
            write_hex(f, "0x", self.bytes())
        }
    }
}

impl fmt::Debug for Key<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}
