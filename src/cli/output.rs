//! What a command has to say, and the units and tables that it says it in.

use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use kilncache::internal::{Escaped, shorten};
use serde_json::Value as Json;

pub struct Report {
    /// Writes it as text, or as JSON.
    pub write: Box<Writer>,
    /// Damage, a difference or a fault was found.
    pub is_finding: bool,
}

type Writer = dyn FnOnce(bool, &mut dyn Write) -> io::Result<()>;

impl Report {
    pub fn new(text: String, data: Json, is_finding: bool) -> Self {
        let write =
            move |as_json, out: &mut dyn Write| out.write_all(if as_json { json(&data) } else { text }.as_bytes());
        Self { write: Box::new(write), is_finding }
    }
}

/// JSON itself lets DEL and the C1 controls through, which a terminal may obey.
pub fn json(data: &Json) -> String {
    let mut text = String::new();
    for character in format!("{data:#}\n").chars() {
        match character {
            '\x7f'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn time(duration: Duration) -> String {
    let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
    let seconds = duration.as_secs_f64();
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((0.001, "ms"));
    format!("{:.1} {unit}", seconds / length)
}

pub fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

/// Text from a store, made safe for a terminal.
pub fn escaped(text: &str) -> String {
    Escaped(text.as_bytes()).to_string()
}

/// The same, cut to fit a table.
pub fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { shorten(escaped(text), 28) }
}

/// A title that starts with `>` makes its column flush right.
pub struct Table<const COLUMNS: usize> {
    titles: [&'static str; COLUMNS],
    widths: [usize; COLUMNS],
    has_begun: bool,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(titles: [&'static str; COLUMNS]) -> Self {
        Self { titles, widths: titles.map(|title| title.trim_start_matches('>').len()), has_begun: false }
    }

    /// Makes room for a row.
    pub fn fit(&mut self, row: &[String; COLUMNS]) {
        self.widths = std::array::from_fn(|column| self.widths[column].max(row[column].chars().count()));
    }

    /// The row, and before the first one the titles.
    pub fn lines(&mut self, row: &[String; COLUMNS]) -> String {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let titles = is_first.then(|| self.lines(&self.titles.map(|title| title.trim_start_matches('>').into())));
        let cells = row.iter().zip(self.titles.iter().zip(self.widths)).map(|(cell, (title, width))| {
            if title.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        format!("{}{}\n", titles.unwrap_or_default(), cells.collect::<Vec<_>>().join("  ").trim_end())
    }

    pub fn of(mut self, rows: impl Iterator<Item = [String; COLUMNS]> + Clone) -> String {
        rows.clone().for_each(|row| self.fit(&row));
        rows.map(|row| self.lines(&row)).collect()
    }
}
