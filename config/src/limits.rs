//! The bounds of every setting. The operator's CRDs take theirs from here.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Also the most that a ConfigMap holds.
pub const MAX_FILE_BYTES: usize = 1024 * 1024;
pub const MAX_POLICIES: usize = 1000;
pub const MAX_NAMESERVERS: usize = 16;
pub const SHARDS: RangeInclusive<u32> = 1..=64;
pub const MAX_CHECKS: RangeInclusive<u16> = 1..=1000;

/// `timeout` and `interval`.
pub const CHECK_DELAY: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(7 * 24);

/// `retention` and `parkedRetention`.
pub const RETENTION: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(3650 * 24);
