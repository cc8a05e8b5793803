//! The checker's result.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::history::{Decision, Facts, Key};

const EXAMPLES_PER_PROMISE: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    P7,
    P8,
    P9,
    P10,
    P11,
    /// Each acknowledged half is in exactly one state.
    OneState,
    /// Replicas agree.
    Agreement,
    /// Service resumes after healing.
    Resumes,
}

#[derive(Debug, Default)]
struct Violations {
    count: usize,
    examples: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Report {
    /// Acknowledged halves.
    pub transactions: usize,
    pub committed: usize,
    pub rolled_back: usize,
    /// Acknowledged plain messages.
    pub plain: usize,
    pub deliveries: usize,
    pub replicas_read: usize,
    pub lost: BTreeSet<Key>,
    pub doubled: BTreeSet<Key>,
    pub leaked: BTreeSet<Key>,
    violations: BTreeMap<Promise, Violations>,
}

impl Report {
    pub(super) fn new(facts: &Facts) -> Self {
        let surely = |decision| facts.transactions().filter(move |it| it.1.surely(decision));
        let sent = facts.messages.iter().filter(|it| it.sends.ok.is_some());
        Self {
            transactions: sent.clone().filter(|it| it.half).count(),
            committed: surely(Decision::Commit).count(),
            rolled_back: surely(Decision::Rollback).count(),
            plain: sent.filter(|it| !it.half).count(),
            deliveries: facts.deliveries.len(),
            replicas_read: facts.read_backs.len(),
            ..Self::default()
        }
    }

    pub fn holds(&self) -> bool {
        self.violations.is_empty()
    }

    pub fn broken(&self) -> Vec<Promise> {
        self.violations.keys().copied().collect()
    }

    pub(super) fn findings(&mut self, promise: Promise) -> Findings<'_> {
        Findings {
            report: self,
            promise,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} transactions ({} committed, {} rolled back), {} plain messages, {} deliveries",
            self.transactions, self.committed, self.rolled_back, self.plain, self.deliveries
        )?;
        let disagree = self.violations.contains_key(&Promise::Agreement);
        write!(
            f,
            "{} lost, {} doubled, {} leaked; {} replicas read back, which {}",
            self.lost.len(),
            self.doubled.len(),
            self.leaked.len(),
            self.replicas_read,
            if disagree { "disagree" } else { "agree" }
        )?;
        for (promise, violations) in &self.violations {
            write!(f, "\nbroken: {promise:?}, {} times", violations.count)?;
            for example in &violations.examples {
                write!(f, "\n  {example}")?;
            }
        }
        Ok(())
    }
}

/// Takes the violations of one promise.
pub(super) struct Findings<'a> {
    report: &'a mut Report,
    promise: Promise,
}

impl Findings<'_> {
    pub fn broken(&mut self, what: impl fmt::Display) {
        let violations = self.report.violations.entry(self.promise).or_default();
        violations.count += 1;
        if violations.examples.len() < EXAMPLES_PER_PROMISE {
            violations.examples.push(what.to_string());
        }
    }

    pub fn about(&mut self, key: Key, what: impl fmt::Display) {
        self.broken(format_args!("{key} {what}"));
    }

    pub fn lost(&mut self, key: Key, what: impl fmt::Display) {
        self.report.lost.insert(key);
        self.about(key, what);
    }

    pub fn doubled(&mut self, key: Key, what: impl fmt::Display) {
        self.report.doubled.insert(key);
        self.about(key, what);
    }

    pub fn leaked(&mut self, key: Key, what: impl fmt::Display) {
        self.report.leaked.insert(key);
        self.about(key, what);
    }
}
