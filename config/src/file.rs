//! From a path to bytes, and from bytes to text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::ConfigError;
use crate::limits::MAX_FILE_BYTES;

/// Reads a config file of at most 1 MiB.
pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            ConfigError::new(format!("cannot read the config file {path:?}: {error}"))
        })?;
    check_size(&bytes)?;
    Ok(bytes)
}

/// Identifies a config file's exact bytes, as 16 hex digits. Stable across versions.
pub fn hash(bytes: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
}

fn check_size(bytes: &[u8]) -> Result<(), ConfigError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(ConfigError::new(
            "the config file is larger than the limit of 1 MiB; check that it is the right file",
        ));
    }
    Ok(())
}

/// Decodes UTF-8 or UTF-16. As YAML specifies, UTF-16 shows in a byte order mark or a zero byte.
pub fn decode(bytes: &[u8]) -> Result<String, ConfigError> {
    check_size(bytes)?;
    let text = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(bytes, u16::from_be_bytes),
        _ => utf8(bytes),
    }?;
    if text.contains('\0') {
        return Err(not_text());
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn utf8(bytes: &[u8]) -> Result<String, ConfigError> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let before = &bytes[..error.valid_up_to()];
        ConfigError {
            line: Some(before.split(|&byte| byte == b'\n').count() as u64),
            ..not_text()
        }
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, ConfigError> {
    let (pairs, []) = bytes.as_chunks::<2>() else {
        return Err(not_text());
    };
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .map_err(|_| not_text())
}

fn not_text() -> ConfigError {
    ConfigError::new("the config file is not UTF-8 or UTF-16 text; save it as UTF-8")
}
