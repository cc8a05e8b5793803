//! Flags that name a moment. Each gives milliseconds since 1970, and never 0, which the admin API
//! reads as "not given".

use std::time::Duration;

use halfmq_config::duration;
use jiff::Timestamp;

const EXAMPLE: &str = "2026-03-01T09:30:00+08:00 or 2026-03-01T01:30:00Z";

fn unix_ms(time: Timestamp) -> u64 {
    time.as_millisecond().max(1) as u64
}

pub fn now_ms() -> u64 {
    unix_ms(Timestamp::now())
}

/// Rounded up, so that a delay is never cut short.
pub fn after(delay: Duration) -> u64 {
    let time = Timestamp::now().checked_add(delay);
    unix_ms(time.unwrap_or(Timestamp::MAX)) + 1
}

/// RFC 3339, with any offset.
fn exact(text: &str) -> Result<u64, String> {
    text.parse().map(unix_ms).map_err(|_| {
        let cause = match text.parse::<jiff::civil::DateTime>() {
            Ok(_) => "it lacks the time of day or the offset from UTC",
            Err(_) => "it is no valid date and time",
        };
        format!("{cause}; write RFC 3339, such as {EXAMPLE}")
    })
}

/// A time, or an age such as `10m`.
pub fn time_or_age(text: &str) -> Result<u64, String> {
    match duration::parse(text) {
        Ok(age) => Ok(Timestamp::now().checked_sub(age).map_or(1, unix_ms)),
        Err(_) => {
            exact(text).map_err(|error| format!("{error}, or an age with its unit, such as 10m"))
        }
    }
}

/// Like [`time_or_age`], with names for the two ends.
pub fn position(text: &str) -> Result<u64, String> {
    match text {
        "earliest" => Ok(1),
        "latest" => Ok(unix_ms(Timestamp::MAX)),
        _ => time_or_age(text).map_err(|error| format!("{error}, or earliest or latest")),
    }
}

/// Takes no duration, which elsewhere means the past.
pub fn delivery_time(text: &str) -> Result<u64, String> {
    exact(text).map_err(|error| format!("{error}, or give a duration with --delay"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_offset_names_the_same_moment() {
        for text in [
            "2026-03-01T01:30:00.25Z",
            "2026-03-01T09:30:00.250+08:00",
            "2026-02-28 22:00:00.250999-03:30",
        ] {
            assert_eq!(time_or_age(text), Ok(1_772_328_600_250), "{text}");
        }
    }

    #[test]
    fn an_age_counts_back_from_now_and_stops_in_1970() {
        let (before, time, after) = (now_ms(), time_or_age("1h30m").unwrap(), now_ms());
        assert!((before..=after).contains(&(time + 90 * 60_000)));
        for text in ["1969-01-01T00:00:00Z", "99999d", "99999999999d"] {
            assert_eq!(time_or_age(text), Ok(1), "{text}");
        }
    }

    #[test]
    fn a_bad_time_gets_cause_and_cure() {
        for (text, cause) in [
            ("2026-03-01T09:30:00", "offset"),
            ("2026-03-01", "time of day"),
            ("2026-02-30T00:00:00Z", "no valid date"),
            ("10", "its unit"),
            ("10M", "its unit"),
            ("昨天", "RFC 3339"),
        ] {
            let error = time_or_age(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
