//! A header's named values.
//!
//! There are few, and most are short, so they are a list with the texts in place. A map of strings
//! took two allocations for each, and a fifth of the time of a send.

use std::ops::Index;

use compact_str::{CompactString, ToCompactString};

#[derive(Clone, Debug, Default, Eq)]
pub struct Fields(Vec<(CompactString, CompactString)>);

/// Those of a send, with its signature.
const USUAL_COUNT: usize = 16;

impl Fields {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn place(&self, name: &str) -> Option<usize> {
        // Most names differ in their length or first letter, which spares a call.
        let is_it = |own: &[u8]| own.first() == name.as_bytes().first() && own == name.as_bytes();
        self.0.iter().position(|(own, _)| is_it(own.as_bytes()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0[self.place(name)?].1)
    }

    /// Replaces any value of that name.
    pub fn insert(&mut self, name: &str, value: impl ToCompactString) {
        self.put(name.into(), value.to_compact_string());
    }

    pub(crate) fn put(&mut self, name: CompactString, value: CompactString) {
        match self.place(&name) {
            Some(place) => self.0[place].1 = value,
            None => {
                self.0.reserve(USUAL_COUNT.saturating_sub(self.len()));
                self.0.push((name, value));
            }
        }
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        Some(self.0.swap_remove(self.place(name)?).1.into())
    }

    /// If there is such a field, it replaces any of the new name.
    pub fn rename(&mut self, old: &str, new: &'static str) {
        if let Some(place) = self.place(old) {
            let (_, value) = self.0.swap_remove(place);
            self.put(CompactString::const_new(new), value);
        }
    }

    /// In the order of their names, which signatures go by.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut fields = Vec::from_iter(self.0.iter().map(|(name, value)| (&**name, &**value)));
        fields.sort_unstable();
        fields.into_iter()
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Index<&str> for Fields {
    type Output = str;

    /// Panics if there is no such field.
    fn index(&self, name: &str) -> &str {
        self.get(name).expect("the header has that field")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_latest_value_and_they_come_in_order() {
        let mut fields = Fields::default();
        for (name, value) in [("topic", 1), ("b", 2), ("", 3), ("tag", 4), ("b", 5)] {
            fields.insert(name, value);
        }
        fields.rename("b", "topic");
        fields.rename("absent", "tag");
        let expected = [("", "3"), ("tag", "4"), ("topic", "5")];
        assert_eq!(Vec::from_iter(fields.iter()), expected);
        assert_eq!(fields.remove("tag").as_deref(), Some("4"));
        assert_eq!([fields.get("tag"), fields.get("")], [None, Some("3")]);
    }
}
