//! A message's id and body follow from its number, so the history need not keep them.

use std::fmt;

use bytes::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub u32);

impl Key {
    /// Has the length and the version prefix of the official clients' ids.
    pub fn message_id(self) -> String {
        format!("01{:032X}", self.0)
    }

    pub fn parse(message_id: &str) -> Option<Self> {
        let digits = message_id.strip_prefix("01").filter(|it| it.len() == 32)?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }

    pub fn body(self, bytes: u32) -> Bytes {
        let mut body = vec![0; bytes as usize];
        fastrand::Rng::with_seed(self.0.into()).fill(&mut body);
        body.into()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "message {}", self.message_id())
    }
}
