//! Conversations between replicas. As on TCP, order holds within one and nowhere else, and what a
//! partition held up may still arrive after it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use halfmq_protocol::replica::{Reply, Request, reply, request};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Process;
use crate::network::{Lane, Transport};

/// How many messages of a conversation can be under way in each direction.
const WINDOW: usize = 256;
/// How many of a conversation's first requests a duplicate repeats.
const DUPLICATED_REQUESTS: usize = 16;

/// What happens by chance. The default is a perfect network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// The longest that a message usually takes.
    pub delay: Duration,
    /// The longest that a late message or a duplicate takes.
    pub very_late: Duration,
    /// The chance that a message is late, and with it the rest of its conversation.
    pub late: f64,
    /// The chance that a conversation's requests arrive once more.
    pub duplicated: f64,
    /// The chance that a message is lost, which breaks its conversation.
    pub lost: f64,
}

/// What has happened so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mishaps {
    pub late: u64,
    pub duplicated: u64,
    pub lost_requests: u64,
    pub lost_replies: u64,
    /// Messages that arrived after one that was sent later on the same link.
    pub overtaken: u64,
    /// Messages that met a partition.
    pub cut_off: u64,
}

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub from: u32,
    pub to: u32,
    pub conversation: u64,
    pub content: Content<'a>,
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Request(&'a request::Kind),
    Reply(&'a reply::Kind),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Pass,
    /// It waits until the rule is dropped.
    Hold,
    /// It is lost, and its conversation breaks.
    Lose,
}

/// In force until it is dropped.
#[must_use]
pub struct Rule {
    _in_force: DropGuard,
}

type Judge = Box<dyn FnMut(Message<'_>) -> Fate + Send>;

#[derive(Clone)]
pub struct Network {
    state: Arc<Mutex<State>>,
    /// Pairs of sender and receiver.
    cuts: watch::Sender<BTreeSet<(u32, u32)>>,
    /// Carries the messages, so that they outlive their sender.
    runtime: Handle,
}

#[derive(Default)]
struct State {
    random: fastrand::Rng,
    weather: Weather,
    mishaps: Mishaps,
    processes: BTreeMap<u32, Process>,
    rules: Vec<(CancellationToken, Judge)>,
    /// Numbers conversations and messages.
    serial: u64,
    latest_arrived: BTreeMap<(u32, u32), u64>,
}

#[derive(Clone, Copy)]
struct Route {
    from: u32,
    to: u32,
    conversation: u64,
}

pub(super) fn address(replica: u32) -> String {
    format!("replica-{replica}")
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        let state = State {
            random: fastrand::Rng::with_seed(seed),
            ..State::default()
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            cuts: watch::Sender::default(),
            runtime: Handle::current(),
        }
    }

    pub fn set_weather(&self, weather: Weather) {
        self.state.lock().weather = weather;
    }

    pub fn mishaps(&self) -> Mishaps {
        self.state.lock().mishaps
    }

    /// Shows `judge` each message as it is sent. It must not call the network or the cluster.
    pub fn rule(&self, judge: impl FnMut(Message<'_>) -> Fate + Send + 'static) -> Rule {
        let dropped = CancellationToken::new();
        let rule = (dropped.clone(), Box::new(judge) as Judge);
        self.state.lock().rules.push(rule);
        Rule {
            _in_force: dropped.drop_guard(),
        }
    }

    /// Stops requests and replies in this direction only.
    pub fn cut(&self, from: u32, to: u32) {
        self.cuts.send_if_modified(|cuts| cuts.insert((from, to)));
    }

    /// Cuts these replicas off from all others, both ways.
    pub fn partition(&self, side: &[u32]) {
        for other in super::cluster::PLACES.filter(|other| !side.contains(other)) {
            for &replica in side {
                self.cut(replica, other);
                self.cut(other, replica);
            }
        }
    }

    /// Ends all cuts.
    pub fn heal(&self) {
        self.cuts.send_replace(BTreeSet::new());
    }

    pub fn transport(&self, from: u32) -> Arc<dyn Transport> {
        let network = self.clone();
        Arc::new(Port { network, from })
    }

    pub(super) fn attach(&self, replica: u32, process: Process) {
        self.state.lock().processes.insert(replica, process);
    }

    pub(super) fn detach(&self, replica: u32) {
        self.state.lock().processes.remove(&replica);
    }

    pub(super) fn process(&self, replica: u32) -> Option<Process> {
        self.state.lock().processes.get(&replica).cloned()
    }

    fn route(&self, from: u32, to: u32) -> Route {
        let mut state = self.state.lock();
        state.serial += 1;
        Route {
            from,
            to,
            conversation: state.serial,
        }
    }

    /// Decides a message's fate now. The result says whether it arrives, once it does.
    fn send(
        &self,
        route: Route,
        content: Option<Content<'_>>,
    ) -> impl Future<Output = bool> + use<> {
        let Route {
            from,
            to,
            conversation,
        } = route;
        let state = &mut *self.state.lock();
        let (mut holds, mut lost) = (Vec::new(), false);
        state.rules.retain(|(dropped, _)| !dropped.is_cancelled());
        for (dropped, judge) in &mut state.rules {
            match content.map(|content| {
                judge(Message {
                    from,
                    to,
                    conversation,
                    content,
                })
            }) {
                Some(Fate::Hold) => holds.push(dropped.clone()),
                Some(Fate::Lose) => lost = true,
                Some(Fate::Pass) | None => {}
            }
        }
        let State {
            random,
            weather,
            mishaps,
            ..
        } = state;
        if random.f64() < weather.lost {
            lost = true;
            match content {
                Some(Content::Reply(_)) => mishaps.lost_replies += 1,
                _ => mishaps.lost_requests += 1,
            }
        }
        if self.cuts.borrow().contains(&(from, to)) {
            mishaps.cut_off += 1;
            // Some partitions refuse, and some are silent.
            lost |= random.bool();
        }
        let is_late = random.f64() < weather.late;
        mishaps.late += u64::from(is_late);
        let delay = if is_late {
            weather.very_late
        } else {
            weather.delay
        };
        let due = Instant::now() + delay.mul_f64(random.f64());
        state.serial += 1;
        let (network, serial) = (self.clone(), state.serial);
        async move {
            if !delay.is_zero() {
                sleep_until(due).await;
            }
            if lost {
                return false;
            }
            for rule in holds {
                rule.cancelled().await;
            }
            let mut cuts = network.cuts.subscribe();
            let _ = cuts.wait_for(|cuts| !cuts.contains(&(from, to))).await;
            let state = &mut *network.state.lock();
            let latest = state.latest_arrived.entry((from, to)).or_default();
            state.mishaps.overtaken += u64::from(*latest > serial);
            *latest = serial.max(*latest);
            true
        }
    }

    /// Returns whether all arrived.
    async fn carry<T>(
        &self,
        route: Route,
        messages: impl Stream<Item = T>,
        content: fn(&T) -> Option<Content<'_>>,
        mut deliver: impl FnMut(T),
    ) -> bool {
        let sent = messages.map(|message| {
            let arrives = self.send(route, content(&message));
            async { arrives.await.then_some(message) }
        });
        let mut arrivals = std::pin::pin!(sent.buffered(WINDOW));
        while let Some(arrival) = arrivals.next().await {
            match arrival {
                Some(message) => deliver(message),
                None => return false,
            }
        }
        true
    }

    async fn converse(
        self,
        route: Route,
        requests: BoxStream<'static, Request>,
        caller: mpsc::UnboundedSender<io::Result<Reply>>,
    ) {
        let Some(callee) = self.process(route.to) else {
            let _ = caller.send(Err(io::ErrorKind::ConnectionRefused.into()));
            return;
        };
        let (inbox, arrived) = mpsc::unbounded_channel();
        let (outbox, answered) = mpsc::unbounded_channel();
        let replica = callee.replica.clone();
        callee.runtime.spawn(async move {
            let mut replies = replica.serve(UnboundedReceiverStream::new(arrived).boxed());
            while let Some(reply) = replies.next().await
                && outbox.send(reply).is_ok()
            {}
        });
        let there = async {
            let content: fn(&Request) -> Option<Content<'_>> =
                |it| it.kind.as_ref().map(Content::Request);
            let deliver = move |request| drop(inbox.send(request));
            if self.carry(route, requests, content, deliver).await {
                std::future::pending::<()>().await;
            }
        };
        let back = Route {
            from: route.to,
            to: route.from,
            ..route
        };
        let back = self.carry(
            back,
            UnboundedReceiverStream::new(answered),
            |reply| reply.kind.as_ref().map(Content::Reply),
            |reply| drop(caller.send(Ok(reply))),
        );
        tokio::select! {
            () = there => {}
            whole = back => if whole { return },
        }
        let _ = caller.send(Err(io::ErrorKind::ConnectionReset.into()));
    }

    /// By chance, has these requests arrive a second time, at whatever then runs there.
    fn duplicate(
        &self,
        route: Route,
        requests: BoxStream<'static, Request>,
    ) -> BoxStream<'static, Request> {
        let State {
            random, weather, ..
        } = &mut *self.state.lock();
        if random.f64() >= weather.duplicated {
            return requests;
        }
        let copies = Arc::new(Mutex::new(Vec::new()));
        let (network, copied) = (self.clone(), copies.clone());
        let delay = weather.very_late.mul_f64(random.f64());
        self.runtime.spawn(async move {
            sleep(delay).await;
            let again = stream::iter(std::mem::take(&mut *copied.lock())).boxed();
            network.state.lock().mishaps.duplicated += 1;
            let route = network.route(route.from, route.to);
            network
                .converse(route, again, mpsc::unbounded_channel().0)
                .await;
        });
        let copy = move |(n, request): (usize, Request)| {
            if n < DUPLICATED_REQUESTS {
                copies.lock().push(request.clone());
            }
            request
        };
        requests.enumerate().map(copy).boxed()
    }
}

struct Port {
    network: Network,
    from: u32,
}

impl Transport for Port {
    fn talk(
        &self,
        to: &str,
        _: Lane,
        requests: BoxStream<'static, Request>,
    ) -> BoxStream<'static, io::Result<Reply>> {
        let Self { network, from } = self;
        let Some(to) = super::cluster::PLACES
            .into_iter()
            .find(|place| address(*place) == to)
        else {
            return stream::iter([Err(io::ErrorKind::HostUnreachable.into())]).boxed();
        };
        let route = network.route(*from, to);
        let (caller, replies) = mpsc::unbounded_channel();
        let conversation =
            network
                .clone()
                .converse(route, network.duplicate(route, requests), caller);
        network.runtime.spawn(conversation);
        UnboundedReceiverStream::new(replies).boxed()
    }
}
