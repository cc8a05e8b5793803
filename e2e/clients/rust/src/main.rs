//! The driver for the official Rust client. `../README.md` has the protocol.

mod messages;
mod operations;

use std::io::{self, BufRead};
use std::sync::Arc;

use rocketmq::error::ClientError;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;

use operations::{Driver, Operation};

/// The crate's own table of codes is private, and its errors give only the name.
const CODES: &str = include_str!("../../../../protocol/proto/apache/rocketmq/v2/status.proto");

// Here and in `messages`, a large body is slow enough to make the client's other calls time out,
// so `block_in_place` first hands them to another thread.
fn write(line: &Value) {
    block_in_place(|| println!("{line}"));
}

fn server_code(error: &anyhow::Error) -> Option<u32> {
    let context = error.downcast_ref::<ClientError>()?.context();
    let (_, name) = context.iter().find(|(key, _)| *key == "code")?;
    let definition = format!("{name} = ");
    CODES.lines().find_map(|line| {
        let number = line.trim().strip_prefix(&definition)?.split(';').next()?;
        number.parse().ok()
    })
}

async fn serve(driver: Arc<Driver>, request: Value) {
    let id = request["id"].clone();
    // A task of its own, so that a panic in the client becomes this request's error.
    let task = tokio::spawn(async move { driver.perform(Operation::deserialize(request)?).await });
    write(
        &match task.await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(ok) => json!({"id": id, "ok": ok}),
            Err(error) => {
                json!({"id": id, "error": {"code": server_code(&error), "text": error.to_string()}})
            }
        },
    );
}

fn main() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let driver = Arc::new(Driver::default());
    for line in io::stdin().lock().lines() {
        runtime.spawn(serve(driver.clone(), serde_json::from_str(&line?)?));
    }
    // Dropping the runtime would wait for checkers that have no answer yet.
    runtime.shutdown_background();
    Ok(())
}
