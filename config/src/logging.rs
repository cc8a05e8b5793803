//! The `log` section, and the subscriber that it configures.

use std::io::{self, IsTerminal};

use serde::{Deserialize, Serialize};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    /// One flat object a line.
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

/// Sends this process's logs to stderr. Only the first call has an effect.
pub fn init_logging(log: &Log) {
    let overrides = std::env::var("RUST_LOG").unwrap_or_default();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(directives(log.level, &overrides)))
        .with_writer(io::stderr)
        .with_target(false)
        // Reporting a failed write to a closed stderr would panic.
        .log_internal_errors(false);
    let colour =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());
    let _already_set = match log.format {
        LogFormat::Text => logs.with_ansi(colour).try_init(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .with_span_list(false)
            .try_init(),
    };
}

/// `RUST_LOG` adds to the defaults, unless it holds a bare level, which is meant for everything.
fn directives(level: LogLevel, overrides: &str) -> String {
    if overrides
        .split(',')
        .any(|part| !part.is_empty() && part.parse::<LevelFilter>().is_ok())
    {
        return overrides.to_owned();
    }
    let (own, libraries) = match level {
        LogLevel::Error => ("error", "error"),
        LogLevel::Warn => ("warn", "warn"),
        LogLevel::Info => ("info", "warn"),
        LogLevel::Debug => ("debug", "warn"),
        LogLevel::Trace => ("trace", "warn"),
    };
    format!("{libraries},openraft=error,halfmq={own},{overrides}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_is_for_our_crates_and_rust_log_overrides_it() {
        assert_eq!(
            directives(LogLevel::Debug, ""),
            "warn,openraft=error,halfmq=debug,"
        );
        assert_eq!(
            directives(LogLevel::Info, "h2=trace"),
            "warn,openraft=error,halfmq=info,h2=trace"
        );
        assert_eq!(directives(LogLevel::Info, "debug,h2=off"), "debug,h2=off");
    }
}
