//! How large a client's request may be, and how many connections each port takes.

/// Well above the body limit, so that a body somewhat too large is refused in RocketMQ's terms.
pub(super) const MAX_SEND_BYTES: usize = 16 << 20;
pub(super) const MAX_OTHER_REQUEST_BYTES: usize = 512 << 10;
/// Kept for the store, which stops the broker if it cannot open a file.
const RESERVED_FILES: u64 = 512;

/// Further connections wait in the kernel's queue.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Connections {
    /// Over both protocols.
    pub clients: usize,
    pub http: usize,
    pub cluster: usize,
}

impl Connections {
    pub fn of_this_process() -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        Self::within(limit.current.unwrap_or(u64::MAX))
    }

    fn within(files: u64) -> Self {
        let sockets = files.saturating_sub(RESERVED_FILES).max(files / 4);
        let share = |eighths: u64, most: u64| (sockets / 8 * eighths).clamp(1, most) as usize;
        Self {
            clients: share(6, 16_384),
            http: share(1, 256),
            cluster: share(1, 1024),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_files_for_the_store() {
        let limits = |files| {
            let limits = Connections::within(files);
            (limits.clients, limits.http, limits.cluster)
        };
        assert_eq!(limits(128), (24, 4, 4));
        assert_eq!(limits(1024), (384, 64, 64));
        assert_eq!(limits(u64::MAX), (16_384, 256, 1024));
    }
}
