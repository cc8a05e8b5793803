//! A parsed SQL filter.

use std::cmp::Ordering;

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Property(String),
    Text(String),
    Number(Number),
    Bool(bool),
    Not(Box<Expr>),
    /// Chains are flat, so that their length adds no depth.
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Equal(Box<Expr>, Box<Expr>),
    Order(Box<Expr>, Order, Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<String>),
    /// It has its own negation: both forms are false of a missing property.
    Search {
        within: Box<Expr>,
        place: Place,
        text: String,
        negated: bool,
    },
}

impl Expr {
    pub fn is_condition(&self) -> bool {
        !matches!(self, Self::Property(_) | Self::Text(_) | Self::Number(_))
    }
}

/// A literal's type decides how a property that is compared with it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i32),
    Long(i64),
    Decimal(f64),
}

impl Number {
    /// Literals have no sign, so this cannot overflow.
    pub fn negated(self) -> Self {
        match self {
            Self::Int(it) => Self::Int(-it),
            Self::Long(it) => Self::Long(-it),
            Self::Decimal(it) => Self::Decimal(-it),
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        let widen = |number| match number {
            Self::Int(it) => (Some(i64::from(it)), f64::from(it)),
            Self::Long(it) => (Some(it), it as f64),
            Self::Decimal(it) => (None, it),
        };
        match (widen(self), widen(other)) {
            ((Some(left), _), (Some(right), _)) => left.cmp(&right),
            ((_, left), (_, right)) => left.total_cmp(&right),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Anywhere,
    Start,
    End,
}
