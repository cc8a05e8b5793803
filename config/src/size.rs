//! Sizes in bytes, spelled as Kubernetes spells them.

use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serializer, de};

use crate::error::quoted;
use crate::scalar::Scalar;

const BINARY: [(&str, u64); 4] = [
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
];
const DECIMAL: [(&str, u64); 5] = [
    ("T", 1_000_000_000_000),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("K", 1000),
    ("k", 1000),
];
/// Only so that [`format`] can spell every size.
const BYTES: (&str, u64) = ("B", 1);

fn units() -> impl Iterator<Item = (&'static str, u64)> {
    BINARY.into_iter().chain(DECIMAL).chain([BYTES])
}

/// Parses `64Mi`, `1.5Gi`, `500M` and the like. A bare number is refused, since whoever writes
/// `10` hardly means bytes.
pub fn parse(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let unit = unit.trim_start();
    let Some((numerator, denominator)) = fraction(number) else {
        return Err(not_a_size(text));
    };
    if unit.is_empty() {
        return Err(format!(
            "{number} has no unit; write {number}Mi for mebibytes, or use Ki, Gi or Ti"
        ));
    }
    let Some((_, bytes)) = units().find(|(name, _)| *name == unit) else {
        let meant = BINARY.iter().find(|(name, _)| {
            let rest = unit.to_ascii_uppercase();
            let rest = rest.strip_prefix(&name[..1]);
            matches!(rest, Some("" | "I" | "B" | "IB"))
        });
        return Err(match meant {
            Some((name, _)) => format!("{} is not a unit; write {number}{name}", quoted(unit)),
            None => not_a_size(text),
        });
    };
    u64::try_from(numerator * u128::from(bytes) / denominator)
        .map_err(|_| format!("{} is too large; use a smaller size", quoted(text)))
}

/// At most 20 digits, so that the product with any unit fits.
fn fraction(number: &str) -> Option<(u128, u128)> {
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits = Some(format!("{whole}{decimals}")).filter(|digits| digits.len() <= 20)?;
    Some((digits.parse().ok()?, 10u128.pow(decimals.len() as u32)))
}

fn not_a_size(text: &str) -> String {
    format!(
        "{} is not a size; write a number and a unit (Ki, Mi, Gi or Ti; or K, M, G or T), \
         such as 64Mi",
        quoted(text)
    )
}

/// Spells a size exactly, in the largest unit that divides it.
pub fn format(bytes: u64) -> String {
    let exact = units().filter(|(_, size)| bytes >= *size && bytes.is_multiple_of(*size));
    let (unit, size) = exact.min_by_key(|(_, size)| bytes / size).unwrap_or(BYTES);
    format!("{}{unit}", bytes / size)
}

pub(crate) fn check(bytes: u64, range: &RangeInclusive<u64>) -> Result<(), String> {
    if range.contains(&bytes) {
        return Ok(());
    }
    Err(format!(
        "{} is out of range; use a size from {} to {}",
        format(bytes),
        format(*range.start()),
        format(*range.end())
    ))
}

pub(crate) fn serialize<S: Serializer>(bytes: &u64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&format(*bytes))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    parse(&Scalar::deserialize(from)?.0).map_err(de::Error::custom)
}

pub(crate) mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
        serde::Serialize::serialize(&bytes.map(format), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
        Option::<Scalar>::deserialize(from)?
            .map(|text| parse(&text.0).map_err(de::Error::custom))
            .transpose()
    }
}
