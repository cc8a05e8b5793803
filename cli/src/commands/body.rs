//! How the commands that show messages show a body.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::output;

/// Messages are held until they are printed, so a command stops early once it has this much.
pub const MAX_HELD_MIB: usize = 256;
const COLUMN_CHARS: usize = 80;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BodyView<'a> {
    body_bytes: usize,
    /// At most one of the two is set, by whether the body is UTF-8.
    body: Option<&'a str>,
    body_base64: Option<String>,
}

impl<'a> BodyView<'a> {
    pub fn new(body: &'a [u8]) -> Self {
        let text = str::from_utf8(body).ok();
        Self {
            body_bytes: body.len(),
            body: text,
            body_base64: text.is_none().then(|| BASE64_STANDARD.encode(body)),
        }
    }

    /// For a body that was not fetched.
    pub fn size_only(body_bytes: usize) -> Self {
        Self {
            body_bytes,
            body: None,
            body_base64: None,
        }
    }

    pub fn cell(&self) -> String {
        match (self.body, &self.body_base64) {
            (Some(text), _) => output::excerpt(text, COLUMN_CHARS),
            (None, Some(_)) => format!("({} bytes, not text)", self.body_bytes),
            (None, None) => format!("({} bytes)", self.body_bytes),
        }
    }
}
