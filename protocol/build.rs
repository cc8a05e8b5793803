//! Compiles every `.proto` file under `proto/`, without `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};

const PROTO_ROOT: &str = "proto";
/// For the web console. A misspelt filter must not be taken for no filter.
const AS_JSON: &str = r#"#[derive(serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]"#;

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo scans a directory recursively, so this also notices new files.
    println!("cargo::rerun-if-changed={PROTO_ROOT}");

    let mut files = proto_files(Path::new(PROTO_ROOT))?;
    files.sort();
    let descriptors = protox::compile(files, [PROTO_ROOT])?;
    tonic_prost_build::configure()
        .bytes(".")
        .codec_path("crate::codec::BoundedCodec")
        // These hold a whole message, and would make every request and reply that large to move.
        .boxed(".halfmq.cluster.v1.Request.kind.send")
        .boxed(".halfmq.cluster.v1.Request.kind.send_back")
        .boxed(".halfmq.cluster.v1.Reply.kind.transaction")
        .boxed(".halfmq.cluster.v1.Reply.kind.message")
        .message_attribute(".halfmq.admin.v1", AS_JSON)
        // The console has its own form of a message, with the body as text.
        .field_attribute(".halfmq.admin.v1.FoundMessage.message", "#[serde(skip)]")
        .field_attribute(".halfmq.admin.v1.Transaction.message", "#[serde(skip)]")
        .compile_fds(descriptors)?;
    Ok(())
}

fn proto_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|ext| ext == "proto") {
            files.push(path);
        }
    }
    Ok(files)
}
