//! Group commit: whatever queued during one sync shares the next.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc;

use tokio::sync::oneshot;
use tonic::Status;

struct Append {
    bytes: Vec<u8>,
    synced: oneshot::Sender<()>,
}

/// The requests in flight bound its queue.
pub struct Journal(mpsc::Sender<Append>);

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        let (sender, queue) = mpsc::channel();
        std::thread::spawn(move || {
            if let Err(error) = write_groups(file, &queue) {
                eprintln!("error: cannot write the file: {error}");
            }
        });
        Ok(Self(sender))
    }

    /// Returns once the request would survive a power loss.
    pub async fn append(&self, request: &impl prost::Message) -> tonic::Result<()> {
        let (synced, outcome) = oneshot::channel();
        let bytes = request.encode_length_delimited_to_vec();
        // If the writer has stopped, this drops `synced`.
        let _ = self.0.send(Append { bytes, synced });
        outcome
            .await
            .map_err(|_| Status::data_loss("the file cannot be written"))
    }
}

fn write_groups(mut file: File, queue: &mpsc::Receiver<Append>) -> io::Result<()> {
    let (mut bytes, mut waiting) = (Vec::new(), Vec::new());
    while let Ok(first) = queue.recv() {
        for append in std::iter::once(first).chain(queue.try_iter()) {
            bytes.extend_from_slice(&append.bytes);
            waiting.push(append.synced);
        }
        file.write_all(&bytes)?;
        file.sync_data()?;
        bytes.clear();
        for synced in waiting.drain(..) {
            // The client may have left.
            let _ = synced.send(());
        }
    }
    Ok(())
}
