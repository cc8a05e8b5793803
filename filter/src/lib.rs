//! Which messages a consumer wants: by tag, or by an SQL92 condition on their properties.
//!
//! A filter skips messages for good, so one that cannot mean what it says is refused.

use std::collections::HashMap;

pub const MAX_FILTER_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad filter at character {position}: {what}")]
pub struct FilterError {
    /// From 1.
    pub position: usize,
    pub what: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter(Vec<String>);

impl Filter {
    pub fn parse(expression: &str, sql: bool) -> Result<Self, FilterError> {
        let bad = |what: &str| {
            let (position, what) = (1, what.to_owned());
            Err(FilterError { position, what })
        };
        if sql {
            return bad("this version of halfmq filters by tag alone");
        }
        let expression = expression.trim();
        if matches!(expression, "" | "*") {
            return Ok(Self(Vec::new()));
        }
        if expression.len() > MAX_FILTER_BYTES {
            return bad("it is longer than 4096 bytes; shorten it");
        }
        let tags = expression.split("||").map(str::trim);
        let tags = Vec::from_iter(tags.filter(|tag| !tag.is_empty()).map(str::to_owned));
        if tags.is_empty() || tags.iter().any(|tag| tag.contains('|') || tag == "*") {
            return bad("a tag filter is `*` alone, or tags separated by `||`");
        }
        Ok(Self(tags))
    }

    /// The tags of which a message needs one, if that is all that the filter asks.
    pub fn tags(&self) -> Option<&[String]> {
        Some(&self.0[..]).filter(|tags| !tags.is_empty())
    }

    /// Whether it looks at more of a message than its tag.
    pub fn is_sql(&self) -> bool {
        false
    }

    /// An empty tag is none.
    pub fn matches(
        &self,
        tag: &str,
        _keys: &[String],
        _properties: &HashMap<String, String>,
    ) -> bool {
        self.tags()
            .is_none_or(|tags| tags.iter().any(|it| it == tag))
    }
}
