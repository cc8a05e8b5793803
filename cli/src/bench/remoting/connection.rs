//! Requests and their answers on one connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use bytes::BytesMut;
use halfmq_remoting::{Frame, code};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::producer::answer_check;
use crate::bench::args::Workload;
use crate::bench::job::Job;
use crate::bench::net::{self, Outbox};
use crate::bench::outcome::{Failure, Result};
use crate::client::{Endpoint, REQUEST_TIMEOUT};

pub struct Connection {
    job: Arc<Job>,
    endpoint: Endpoint,
    outbox: Arc<Outbox>,
    next_opaque: AtomicI32,
    /// Those who wait for answers, at most one for each worker, or else why the connection ended.
    waiting: Mutex<std::result::Result<HashMap<i32, oneshot::Sender<Frame>>, String>>,
}

/// Takes a caller off the list, in case it was cancelled.
struct Waiting<'a>(&'a Connection, i32);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.take_caller(self.1);
    }
}

impl Connection {
    /// It works for as long as the tasks are kept.
    pub async fn open(job: &Arc<Job>, endpoint: &Endpoint) -> Result<(Arc<Self>, JoinSet<()>)> {
        let (reader, writer) = tokio::io::split(net::dial(job, endpoint).await?);
        let connection = Arc::new(Self {
            job: job.clone(),
            endpoint: endpoint.clone(),
            outbox: Arc::default(),
            next_opaque: AtomicI32::new(0),
            waiting: Mutex::new(Ok(HashMap::new())),
        });
        let (mut tasks, listener) = (JoinSet::new(), connection.clone());
        tasks.spawn(connection.outbox.clone().drain(writer));
        tasks.spawn(async move {
            let cause = listener.listen(reader).await;
            *listener.waiting.lock() = Err(cause);
            listener.outbox.close();
        });
        Ok((connection, tasks))
    }

    pub fn has_ended(&self) -> bool {
        self.waiting.lock().is_err()
    }

    /// A call with no timer of its own. The answer may have any code.
    pub async fn call(&self, mut request: Frame) -> Result<Frame> {
        let head = self.seal(&mut request);
        let (caller, answer) = oneshot::channel();
        let _waiting = Waiting(self, request.opaque);
        if let Ok(waiting) = &mut *self.waiting.lock() {
            waiting.insert(request.opaque, caller);
        } else {
            drop(caller);
        }
        let pushed = self.outbox.push([&head, &request.body]).await;
        pushed.map_err(|_| self.lost())?;
        drop((head, request));
        answer.await.map_err(|_| self.lost())
    }

    /// A call that no worker's watchdog covers.
    pub async fn ask(&self, request: Frame) -> Result<Frame> {
        let answer = tokio::time::timeout(REQUEST_TIMEOUT, self.call(request)).await;
        answer.unwrap_or_else(|_| Err(self.no_answer("timed out")))
    }

    /// A one-way request. It has been queued on return, and no more.
    pub async fn tell(&self, request: Frame) -> Result<()> {
        let mut request = request.one_way();
        let head = self.seal(&mut request);
        let pushed = self.outbox.push([&head, &request.body]).await;
        pushed.map_err(|_| self.lost())
    }

    /// Numbers and signs a request, and returns what goes before its body.
    fn seal(&self, request: &mut Frame) -> Vec<u8> {
        request.opaque = self.next_opaque.fetch_add(1, Relaxed);
        if let Some(credentials) = &self.job.access.credentials {
            credentials.sign_classic(request);
        }
        request.encode_head()
    }

    /// Returns why the connection ended.
    async fn listen(&self, mut socket: impl AsyncRead + Unpin) -> String {
        let (mut unread, buffer_bytes) = (BytesMut::new(), net::read_buffer_bytes(&self.job));
        loop {
            match Frame::take(&mut unread) {
                Ok(Some(frame)) => self.dispatch(frame),
                Ok(None) => {
                    if unread.capacity() - unread.len() < buffer_bytes / 4 {
                        unread.reserve(buffer_bytes);
                    }
                    match socket.read_buf(&mut unread).await {
                        Ok(0) => return "the connection was closed".to_owned(),
                        Ok(_) => {}
                        Err(error) => return error.to_string(),
                    }
                }
                Err(_) => return "it speaks another protocol".to_owned(),
            }
        }
    }

    fn dispatch(&self, frame: Frame) {
        if frame.is_response() {
            if let Some(caller) = self.take_caller(frame.opaque) {
                let _ = caller.send(frame);
            }
        } else if frame.code == code::CHECK_TRANSACTION
            && self.job.workload == Workload::Transaction
        {
            let head = self.seal(&mut answer_check(&frame, &self.job.messages).one_way());
            // Waiting for room would stop the reading. The broker asks again.
            let _ = self.outbox.try_push([&head, &[]]);
        }
    }

    fn take_caller(&self, opaque: i32) -> Option<oneshot::Sender<Frame>> {
        self.waiting.lock().as_mut().ok()?.remove(&opaque)
    }

    fn lost(&self) -> Failure {
        let waiting = self.waiting.lock();
        self.no_answer(waiting.as_ref().err().map_or("a write failed", |it| it))
    }

    fn no_answer(&self, cause: &str) -> Failure {
        Failure::Transient(format!(
            "no answer from {}: {cause}; check that the server is running, and that --endpoint \
             is its classic nameserver's port (9876 by default)",
            self.endpoint
        ))
    }
}
