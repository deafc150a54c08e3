//! Prometheus's text format, version 0.0.4.

use std::fmt::Write;

/// What a metric's values do.
#[derive(Clone, Copy)]
pub enum Kind {
    /// They only rise.
    Counter,
    /// They rise and fall.
    Gauge,
}

/// Text that is being written.
#[derive(Default)]
pub struct Metrics(String);

/// A metric, to which samples are added.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Metrics {
    /// Begins the metric `kilncache_NAME`.
    pub fn family(&mut self, name: &'static str, kind: Kind, help: &'static str) -> Family<'_> {
        let kind = if matches!(kind, Kind::Counter) { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP kilncache_{name} {help}\n# TYPE kilncache_{name} {kind}");
        Family { text: &mut self.0, name }
    }

    /// All that was written.
    pub fn into_text(self) -> String {
        self.0
    }
}

impl Family<'_> {
    /// The labels' values may be any text.
    pub fn sample(&mut self, labels: &[(&str, &str)], value: f64) {
        let labels: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        _ = writeln!(self.text, "kilncache_{}{{{}}} {value}", self.name, labels.join(","));
    }
}

/// The format has three escapes. Any other control character is spelled out, so that none reaches a terminal.
fn escape(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '"' | '\n' => character.escape_default().to_string(),
        _ if character.is_control() => format!("\\{}", character.escape_default()),
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}
