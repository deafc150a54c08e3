//! Text for people. It can come from a user or a store, so none of it may reach a terminal as a control character.

use std::fmt::{self, Display, Formatter, Write};

/// Text in which control characters, quotes and what is not UTF-8 are written as escapes.
pub struct Escaped<'a>(pub &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character == '\'' { f.write_char(character) } else { character.escape_debug().fmt(f) }?;
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

/// A message, with escapes for whatever a terminal would obey or a log would take for a new line.
pub fn printable(message: &str) -> String {
    let mut text = String::with_capacity(message.len());
    for character in message.chars() {
        match character {
            '"' | '\'' | '\\' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}

/// Cuts text that is longer than so many characters, and marks the cut.
pub fn shorten(mut text: String, characters: usize) -> String {
    if let Some((cut, _)) = text.char_indices().nth(characters) {
        text.replace_range(cut.., "...");
    }
    text
}

pub fn write_hex(f: &mut Formatter<'_>, prefix: &str, bytes: &[u8]) -> fmt::Result {
    f.write_str(prefix)?;
    bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
}
