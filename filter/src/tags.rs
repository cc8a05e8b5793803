//! Tag filters: `*`, or tags separated by `||`.

use crate::FilterError;

const SEPARATOR: &str = "||";

/// Upstream trims only these, so a tag may begin or end with any other kind of space.
fn is_blank(c: char) -> bool {
    c <= ' '
}

/// None is for a filter that takes everything.
pub fn parse(text: &str) -> Result<Option<Vec<String>>, FilterError> {
    if matches!(text.trim_matches(is_blank), "" | "*") {
        return Ok(None);
    }
    let bad = |byte, what| Err(FilterError::at(text, byte, what));
    let (mut tags, mut start) = (Vec::new(), 0);
    for part in text.split(SEPARATOR) {
        if let Some(bar) = part.find('|') {
            let what = "a tag cannot contain `|`; separate tags with `||`";
            return bad(start + bar, what);
        }
        match part.trim_matches(is_blank) {
            "" => {}
            "*" => {
                let what = "`*` takes every message; write it alone, or list only tags";
                return bad(start + part.find('*').unwrap_or(0), what);
            }
            tag => tags.push(tag.to_owned()),
        }
        start += part.len() + SEPARATOR.len();
    }
    if tags.is_empty() {
        return bad(0, "it names no tag; write `*`, or tags separated by `||`");
    }
    Ok(Some(tags))
}
