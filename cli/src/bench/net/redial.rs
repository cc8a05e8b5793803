//! A connection that is replaced when it breaks, so that a run outlasts a server's restart.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::bench::outcome::Result;

pub trait Breakable {
    fn is_broken(&self) -> bool;
}

pub struct Redial<T> {
    current: Mutex<Arc<T>>,
    dialling: tokio::sync::Mutex<()>,
}

impl<T: Breakable> Redial<T> {
    pub fn new(connection: T) -> Self {
        Self {
            current: Mutex::new(Arc::new(connection)),
            dialling: tokio::sync::Mutex::new(()),
        }
    }

    pub fn working(&self) -> Option<Arc<T>> {
        Some(self.current.lock().clone()).filter(|it| !it.is_broken())
    }

    pub async fn get<F>(&self, dial: impl FnOnce() -> F) -> Result<Arc<T>>
    where
        F: Future<Output = Result<T>>,
    {
        if let Some(connection) = self.working() {
            return Ok(connection);
        }
        let _alone = self.dialling.lock().await;
        if let Some(connection) = self.working() {
            return Ok(connection);
        }
        // Boxed, or every worker would carry room for a handshake.
        let connection = Arc::new(Box::pin(dial()).await?);
        *self.current.lock() = connection.clone();
        Ok(connection)
    }
}
