//! Durations as the config file and the custom resources spell them.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de};

use crate::error::quoted;
use crate::scalar::Scalar;

/// Parses `500ms`, `10s`, `1h30m`, `30d` and the like. A bare number is refused, since RocketMQ
/// counts these settings in milliseconds and most other tools in seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.len() <= 20 && text.parse::<f64>().is_ok_and(|n| n.is_finite() && n >= 0.0) {
        return Err(format!(
            "{text} has no unit; write {text}s for seconds, or use ms, m, h or d"
        ));
    }
    // humantime reads M as months, which nobody who types 10M means.
    if !text.contains('M')
        && let Ok(duration) = humantime::parse_duration(text)
    {
        return Ok(duration);
    }
    Err(format!(
        "{} is not a duration; write a number and a unit (ms, s, m, h or d), such as 10s",
        quoted(text)
    ))
}

/// Spells a duration exactly, in the largest unit that divides it.
pub fn format(duration: Duration) -> String {
    const SECOND: u128 = 1_000_000_000;
    const UNITS: [(u128, &str); 5] = [
        (86_400 * SECOND, "d"),
        (3600 * SECOND, "h"),
        (60 * SECOND, "m"),
        (SECOND, "s"),
        (SECOND / 1000, "ms"),
    ];
    let nanos = duration.as_nanos();
    if nanos == 0 {
        return "0s".to_owned();
    }
    let (size, unit) = UNITS
        .into_iter()
        .find(|(size, _)| nanos.is_multiple_of(*size))
        .unwrap_or((1, "ns"));
    format!("{}{unit}", nanos / size)
}

pub fn check(duration: Duration, range: &RangeInclusive<Duration>) -> Result<(), String> {
    if range.contains(&duration) {
        return Ok(());
    }
    Err(format!(
        "{} is out of range; use a duration from {} to {}",
        format(duration),
        format(*range.start()),
        format(*range.end())
    ))
}

pub(crate) fn serialize<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&format(*duration))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    parse(&Scalar::deserialize(from)?.0).map_err(de::Error::custom)
}

pub(crate) mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        serde::Serialize::serialize(&duration.map(format), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Option::<Scalar>::deserialize(from)?
            .map(|text| parse(&text.0).map_err(de::Error::custom))
            .transpose()
    }
}
