//! The line of every key and list entry, so that an error found after parsing still has one.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

#[derive(Default)]
pub(crate) struct Outline {
    children: Vec<Child>,
}

struct Child {
    /// `.key` or `[index]`.
    step: String,
    line: u64,
    outline: Outline,
}

impl Outline {
    /// The line of a path such as `a.b[0].c`, or of as much of it as the file has.
    pub fn line_of(&self, key: &str) -> Option<u64> {
        self.find(&format!(".{key}"))
    }

    fn find(&self, path: &str) -> Option<u64> {
        self.children.iter().find_map(|child| {
            let rest = path.strip_prefix(&child.step)?;
            (rest.is_empty() || rest.starts_with(['.', '[']))
                .then(|| child.outline.find(rest).unwrap_or(child.line))
        })
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Outline::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E: Error>(self $(, _: $value)?) -> Result<Outline, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any YAML value")
    }

    leaves!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Outline, A::Error> {
        while let Some(entry) = list.next_element::<Spanned<Outline>>()? {
            self.children.push(Child {
                step: format!("[{}]", self.children.len()),
                line: entry.referenced.line(),
                outline: entry.value,
            });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Outline, A::Error> {
        while let Some((key, outline)) = map.next_entry::<Spanned<String>, Outline>()? {
            self.children.push(Child {
                step: format!(".{}", key.value),
                line: key.referenced.line(),
                outline,
            });
        }
        Ok(self)
    }
}
