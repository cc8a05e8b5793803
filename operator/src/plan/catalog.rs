//! What topics and consumer groups have in common: each has a name, and one resource that owns it.

use std::collections::HashMap;

use kube::Resource;

use crate::declared::Declared;
use crate::verdict::{Reason, Verdict};

/// A valid topic or consumer group, as its cluster should have it.
pub trait Wanted: Sized {
    type Resource: Resource<DynamicType = ()>;
    type Spec;
    /// What messages call it.
    const NOUN: &str;

    fn validate(declared: &Declared<Self::Spec>) -> Result<Self, Verdict>;

    /// The name that clients use.
    fn name(&self) -> &str;
}

/// One outcome for each resource, in order. The first valid one to use a name owns it.
pub fn admit<W: Wanted>(oldest_first: &[Declared<W::Spec>]) -> Vec<Result<W, Verdict>> {
    let mut owners = HashMap::new();
    oldest_first
        .iter()
        .map(|declared| {
            let wanted = W::validate(declared)?;
            let name = wanted.name();
            let owner = *owners.entry(name.to_owned()).or_insert(declared.name());
            if owner != declared.name() {
                let (kind, noun) = (W::Resource::kind(&()), W::NOUN);
                return Err(Reason::Conflict.because(format!(
                    "the older {kind} {owner} declares {noun} {name} too; delete one of the two resources"
                )));
            }
            Ok(wanted)
        })
        .collect()
}
