//! Shares queues among consumers' workers, so that empty ones do not slow down the rest.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// How long a queue that was empty is left alone.
const REST: Duration = Duration::from_millis(50);

/// Queues are known by their numbers. A number that is listed twice can be taken twice.
pub struct Rota {
    free: Semaphore,
    lines: Mutex<Lines>,
}

struct Lines {
    fruitful: VecDeque<usize>,
    /// With the end of their rest.
    resting: VecDeque<(usize, Instant)>,
}

/// The queue goes back when this is dropped.
pub struct Turn<'a> {
    pub queue: usize,
    pub found_empty: bool,
    rota: &'a Rota,
    _permit: SemaphorePermit<'a>,
}

impl Rota {
    pub fn new(queues: impl Iterator<Item = usize>) -> Self {
        let fruitful = VecDeque::from_iter(queues);
        Self {
            free: Semaphore::new(fruitful.len()),
            lines: Mutex::new(Lines {
                fruitful,
                resting: VecDeque::new(),
            }),
        }
    }

    pub async fn next(&self) -> Turn<'_> {
        let permit = self.free.acquire().await.expect("it is never closed");
        let (queue, rests_until) = self.lines.lock().take();
        let turn = Turn {
            queue,
            found_empty: false,
            rota: self,
            _permit: permit,
        };
        if let Some(time) = rests_until.filter(|time| *time > Instant::now()) {
            tokio::time::sleep_until(time).await;
        }
        turn
    }
}

impl Lines {
    fn take(&mut self) -> (usize, Option<Instant>) {
        let fruitful = self.fruitful.pop_front().map(|queue| (queue, None));
        let resting = || self.resting.pop_front().map(|(it, end)| (it, Some(end)));
        fruitful.or_else(resting).expect("a permit is a free queue")
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.rota.lines.lock();
        match self.found_empty {
            true => lines.resting.push_back((self.queue, Instant::now() + REST)),
            false => lines.fruitful.push_back(self.queue),
        }
    }
}
