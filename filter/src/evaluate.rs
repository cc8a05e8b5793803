//! Decides whether a message satisfies a condition. Upstream's results are kept even where they
//! are not SQL's, so that an application gets the same messages from both brokers.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::collections::HashMap;

use crate::syntax::{Expr, Number, Order, Place};

#[derive(Clone, Copy)]
enum Value<'a> {
    /// A missing property, or a condition that is neither true nor false.
    Unknown,
    Text(&'a str),
    Number(Number),
    Bool(bool),
}

/// A value does not fit the type that it is compared with. That rejects the message, whatever the
/// rest of the condition says.
struct Mismatch;

pub struct Subject<'a> {
    tag: &'a str,
    keys: &'a [String],
    joined_keys: OnceCell<String>,
    properties: &'a HashMap<String, String>,
}

impl<'a> Subject<'a> {
    pub fn new(tag: &'a str, keys: &'a [String], properties: &'a HashMap<String, String>) -> Self {
        Self {
            tag,
            keys,
            joined_keys: OnceCell::new(),
            properties,
        }
    }

    pub fn satisfies(&self, condition: &Expr) -> bool {
        matches!(self.value(condition), Ok(Value::Bool(true)))
    }

    fn property(&self, name: &str) -> Option<&str> {
        let present = |text: &&str| !text.is_empty();
        match name {
            "TAGS" => Some(self.tag).filter(present),
            "KEYS" => {
                Some(&self.joined_keys.get_or_init(|| self.keys.join(" "))[..]).filter(present)
            }
            _ => self.properties.get(name).map(String::as_str),
        }
    }

    fn value<'v>(&'v self, expr: &'v Expr) -> Result<Value<'v>, Mismatch> {
        use Value::{Bool, Text, Unknown};
        Ok(match expr {
            Expr::Property(name) => self.property(name).map_or(Unknown, Text),
            Expr::Text(text) => Text(text),
            Expr::Number(number) => Value::Number(*number),
            Expr::Bool(value) => Bool(*value),
            Expr::Not(inner) => match self.value(inner)? {
                Bool(value) => Bool(!value),
                _ => Unknown,
            },
            Expr::And(links) => self.chain(links, false)?,
            Expr::Or(links) => self.chain(links, true)?,
            Expr::IsNull(inner) => Bool(matches!(self.value(inner)?, Unknown)),
            Expr::In(inner, list) => match self.value(inner)? {
                Text(text) => Bool(list.iter().any(|it| it == text)),
                _ => Unknown,
            },
            Expr::Equal(left, right) => match (self.value(left)?, self.value(right)?) {
                (Unknown, Unknown) => Bool(true),
                (Unknown, _) => Unknown,
                (Text(left), Text(right)) => Bool(left == right),
                (Text(left), Bool(right)) => Bool(left.eq_ignore_ascii_case("true") == right),
                (Bool(left), Bool(right)) => Bool(left == right),
                (_, Unknown | Bool(_)) => Bool(false),
                (left, right) => Bool(compare(left, right)?.is_eq()),
            },
            Expr::Order(left, order, right) => match (self.value(left)?, self.value(right)?) {
                (Unknown, _) | (_, Unknown) => Unknown,
                (left, right) => {
                    let found = compare(left, right)?;
                    Bool(match order {
                        Order::Less => found.is_lt(),
                        Order::AtMost => found.is_le(),
                        Order::Greater => found.is_gt(),
                        Order::AtLeast => found.is_ge(),
                    })
                }
            },
            Expr::Search {
                within,
                place,
                text,
                negated,
            } => match self.value(within)? {
                Text(within) if !text.is_empty() => {
                    let found = match place {
                        Place::Anywhere => within.contains(text),
                        Place::Start => within.starts_with(text),
                        Place::End => within.ends_with(text),
                    };
                    Bool(found != *negated)
                }
                _ => Bool(false),
            },
        })
    }

    /// Goes from the left, and stops at the first link that is `decisive`.
    fn chain(&self, links: &[Expr], decisive: bool) -> Result<Value<'static>, Mismatch> {
        let mut result = Value::Bool(!decisive);
        for link in links {
            match self.value(link)? {
                Value::Bool(value) if value == decisive => return Ok(Value::Bool(value)),
                Value::Bool(_) => {}
                _ => result = Value::Unknown,
            }
        }
        Ok(result)
    }
}

fn compare(left: Value, right: Value) -> Result<Ordering, Mismatch> {
    Ok(number(left, right)
        .ok_or(Mismatch)?
        .compare(number(right, left).ok_or(Mismatch)?))
}

/// Text is read as a number of the other side's type.
fn number(value: Value, other: Value) -> Option<Number> {
    match (value, other) {
        (Value::Number(number), _) => Some(number),
        (Value::Text(text), Value::Number(Number::Int(_))) => text.parse().ok().map(Number::Int),
        (Value::Text(text), Value::Number(Number::Long(_))) => text.parse().ok().map(Number::Long),
        (Value::Text(text), _) => decimal(text).map(Number::Decimal),
        _ => None,
    }
}

/// Reads the decimal forms that Java does.
fn decimal(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Some(f64::NAN.abs()),
        "Infinity" => text.parse().ok(),
        digits if digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            let bare = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
            bare.parse().ok()
        }
        _ => None,
    }
}
