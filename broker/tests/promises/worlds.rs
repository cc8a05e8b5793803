//! Every model that fits what clients have seen so far.
//!
//! A request without an answer splits each world into one where it happened and one where it did
//! not. Whatever is seen later rules worlds out, and a promise is broken when none is left.

use std::collections::BTreeSet;

use crate::checkers::{Broken, answer};
use crate::model::{Answer, Change, Model};

pub struct Worlds(Vec<Model>);

impl Worlds {
    pub fn new(model: Model) -> Self {
        Self(vec![model])
    }

    /// One of them, to choose the next operation by.
    pub fn any(&self) -> &Model {
        &self.0[0]
    }

    pub fn all(&self) -> &[Model] {
        &self.0
    }

    pub fn update(&mut self, update: impl FnMut(&mut Model)) {
        self.0.iter_mut().for_each(update);
    }

    /// Replaces each world with one for each list of changes that may have followed it.
    pub fn branch(&mut self, futures: impl Fn(&Model) -> Vec<Vec<Change>>) {
        for world in std::mem::take(&mut self.0) {
            for changes in futures(&world) {
                let mut next = world.clone();
                for change in &changes {
                    next.apply(change);
                }
                if !self.0.contains(&next) {
                    self.0.push(next);
                }
            }
        }
    }

    pub fn unanswered(&mut self, change: &Change) {
        self.branch(|_| vec![vec![], vec![change.clone()]]);
    }

    pub fn answered(&mut self, change: &Change, got: Answer) {
        self.require(|world| Vec::from_iter(answer(change, world.apply(change), got).err()));
    }

    /// Drops the worlds in which `check` finds a promise broken. Panics if that is all of them.
    pub fn require(&mut self, mut check: impl FnMut(&mut Model) -> Vec<Broken>) {
        let mut reports = BTreeSet::new();
        self.0.retain_mut(|world| {
            let broken = Vec::from_iter(check(world).iter().map(Broken::to_string));
            reports.insert((broken.len(), broken.join("\n")));
            broken.is_empty()
        });
        if self.0.is_empty() {
            let closest = Vec::from_iter(reports.into_iter().take(3).map(|(_, report)| report));
            panic!("\n{}\n", closest.join("\n-- or, in another world --\n"));
        }
    }
}
