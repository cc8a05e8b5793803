use std::io;

use halfmq_store::{DataDir, Error, FileKind, SmallFile};
use serde::{Deserialize, Serialize};

use crate::entry::{decode, encode};

/// Who a data directory is. A pod's name is no identity: its volume can be wiped or swapped.
#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub node_id: u64,
    shard: u32,
    /// The most shards that its cluster has had.
    shards: u32,
}

impl Identity {
    /// Only a directory without a log gets a new identity.
    pub fn load_or_create(dir: &DataDir, shard: u32, shards: u32) -> io::Result<Self> {
        let path = dir.path.join("identity");
        let file = SmallFile::new(&dir.fs, path.clone(), FileKind::Identity);
        let mut identity: Self = match file.read()? {
            Some(bytes) => decode(&bytes)?,
            None if dir
                .fs
                .list(&dir.path.join("log"))
                .is_ok_and(|f| !f.is_empty()) =>
            {
                return Err(Error::damaged(&path, 0, "the file is missing").into());
            }
            None => {
                let node_id = fastrand::u64(1..);
                let identity = Self {
                    node_id,
                    shard,
                    shards,
                };
                file.write(encode(&identity))?;
                identity
            }
        };
        if identity.shard != shard {
            return Err(io::Error::other(format!(
                "{} holds shard {}, but this broker is configured as shard {shard}; \
                 correct cluster.shard, or use that shard's data directory",
                dir.path.display(),
                identity.shard
            )));
        }
        if identity.shards > shards {
            return Err(io::Error::other(format!(
                "{} belongs to a cluster of {had} shards, and with {shards} the messages and \
                 transactions on the others would be stranded; run at least {had} shards",
                dir.path.display(),
                had = identity.shards
            )));
        }
        if identity.shards < shards {
            identity.shards = shards;
            file.write(encode(&identity))?;
        }
        Ok(identity)
    }
}
