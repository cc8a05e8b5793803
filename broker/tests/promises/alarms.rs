//! The transactions that the broker logs errors about. Each case has a thread, and so a list.

use std::cell::RefCell;
use std::fmt::Debug;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

thread_local! {
    static IDS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut Recorder);
    }
}

impl Visit for Recorder {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "transaction" {
            IDS.with_borrow_mut(|ids| ids.push(value.to_owned()));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

pub fn listen() {
    let subscriber = tracing_subscriber::registry().with(Recorder);
    // Only the first call in the process installs it.
    let _ = tracing::subscriber::set_global_default(subscriber.with(LevelFilter::ERROR));
}

pub fn clear() {
    IDS.take();
}

pub fn raised() -> Vec<String> {
    IDS.with_borrow(Vec::clone)
}
