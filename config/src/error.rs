//! The one error type, and the quoting that keeps a user's text inert inside a message.

use std::fmt;

/// Why a config was refused. It displays as one line: `line 3: key: cause; cure`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub line: Option<u64>,
    /// The path to the setting, such as `transactionCheck.policies[0].interval`.
    pub key: Option<String>,
    pub problem: String,
}

impl ConfigError {
    pub(crate) fn new(problem: impl Into<String>) -> Self {
        Self {
            line: None,
            key: None,
            problem: problem.into(),
        }
    }

    pub(crate) fn at(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..Self::new(problem)
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if let Some(key) = &self.key {
            write!(f, "{key}: ")?;
        }
        f.write_str(&self.problem)
    }
}

impl std::error::Error for ConfigError {}

/// Shortens `text` and escapes whatever a terminal would act on or hide.
pub(crate) fn printable(text: &str, max_chars: usize) -> String {
    let mut shown = String::new();
    let mut chars = text.chars();
    for c in chars.by_ref().take(max_chars) {
        match c {
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    if chars.next().is_some() {
        shown.push_str("...");
    }
    shown
}

pub(crate) fn quoted(text: &str) -> String {
    let inner = printable(&text.chars().take(65).collect::<String>(), 64);
    format!("\"{}\"", inner.replace('"', "\\\""))
}
