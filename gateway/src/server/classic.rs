//! The classic clients' ports and connections.
//!
//! One task runs a connection. It reads requests and starts them in order, lets any number run, and
//! writes each answer when it is ready, between the checks and notices that the node itself sends.

mod reader;
mod writer;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use halfmq_config::Listen;
use halfmq_remoting::status;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use self::reader::{Arrival, Reader};
use self::writer::{Answer, Writer};
use super::accept::Connection;
use super::admission::{Budgets, Kind};
use super::listen;
use super::pace::Turn;
use crate::Role;
use crate::remoting::{Ends, Form, Port, Refusal, Remoting, Session, Warning};

/// Its further requests are not read until one has been answered. Most that wait are pulls.
const MAX_RUNNING: usize = 16_384;
/// A reset discards what has not been sent yet.
const LINGER: Duration = Duration::from_millis(100);
const PAIR_ATTEMPTS: usize = 64;

pub(super) struct Listeners {
    pub nameserver: Option<TcpListener>,
    pub outside: Option<TcpListener>,
    /// The advertised port, and the "VIP" one below it.
    pub broker: Option<[TcpListener; 2]>,
}

/// What a listener is for.
#[derive(Clone, Copy)]
pub(super) struct Door {
    port: Port,
    is_outside: bool,
}

impl Listeners {
    pub async fn bind(role: Role, settings: &Listen) -> anyhow::Result<Self> {
        let for_routes = |address: Option<SocketAddr>, key| async move {
            match address.filter(|_| role != Role::Broker) {
                Some(address) => listen(address, key).await.map(Some),
                None => Ok(None),
            }
        };
        let nameserver = for_routes(settings.remoting_nameserver, "remotingNameserver").await?;
        let outside = for_routes(settings.remoting_outside, "remotingOutside").await?;
        let broker = match settings
            .remoting_broker
            .filter(|_| role != Role::Nameserver)
        {
            Some(address) => Some(listen_on_pair(address).await?),
            None => None,
        };
        Ok(Self {
            nameserver,
            outside,
            broker,
        })
    }

    pub fn into_doors(self) -> impl Iterator<Item = (Door, TcpListener)> {
        let door = |port, is_outside| move |listener| (Door { port, is_outside }, listener);
        let brokers = self
            .broker
            .into_iter()
            .flatten()
            .map(door(Port::Broker, false));
        brokers
            .chain(self.nameserver.map(door(Port::Nameserver, false)))
            .chain(self.outside.map(door(Port::Nameserver, true)))
    }
}

async fn listen_on_pair(address: SocketAddr) -> anyhow::Result<[TcpListener; 2]> {
    let mut attempts = if address.port() == 0 {
        PAIR_ATTEMPTS
    } else {
        1
    };
    loop {
        let main = listen(address, "remotingBroker").await?;
        let below = main.local_addr()?.port() - Listen::VIP_DISTANCE;
        let vip = listen(SocketAddr::new(address.ip(), below), "remotingBroker").await;
        attempts -= 1;
        if vip.is_ok() || attempts == 0 {
            return Ok([main, vip?]);
        }
    }
}

pub(super) async fn converse(
    node: Arc<Remoting>,
    budgets: Arc<Budgets>,
    door: Door,
    connection: Connection,
) {
    let peer = connection.peer().clone();
    let ends = Ends {
        port: door.port,
        is_outside: door.is_outside,
        local: peer.local,
        peer: peer.address,
    };
    let (session, checks) = node.open(ends, peer.wire());
    let (from_client, to_client) = tokio::io::split(connection);
    let (answers, queued) = mpsc::unbounded_channel();
    let (reader, shared) = (
        Reader::new(from_client, peer.clone(), MAX_RUNNING),
        (node.clone(), session.clone(), budgets.clone()),
    );
    let requests = stream::unfold(reader, move |reader| start_next(reader, shared.clone()));
    let mut running = requests.buffer_unordered(MAX_RUNNING).boxed();
    let serve = async {
        let mut has_hung_up = false;
        while let Some(answer) = running.next().await {
            match answer {
                Ok(answer) => answer.into_iter().for_each(|it| drop(answers.send(it))),
                Err(refusal) => {
                    tracing::debug!(peer = %peer.address, error = refusal.why, "hung up on a classic client");
                    has_hung_up = true;
                    session.ended.cancel();
                }
            }
        }
        drop(answers);
        // A client that this node has dropped lives on, and keeps its queues.
        if !has_hung_up && !node.is_draining() {
            session.leave_groups().await;
        }
    };
    let write = async {
        let mut writer = Writer::new(to_client, peer.clone(), budgets.of(Kind::Reply).clone());
        match writer.run(&session, queued, checks).await {
            Ok(()) => tokio::time::sleep(LINGER).await,
            Err(error) if error.kind() == ErrorKind::TimedOut => session.ended.cancel(),
            // The connection is broken, which the reader finds after the frames that have arrived.
            Err(_) => {}
        }
    };
    tokio::join!(serve, write);
}

/// Gives the answer, if one is wanted, or the refusal that the connection is to be closed for.
type Running = BoxFuture<'static, Result<Option<Answer>, Refusal>>;

/// None after the last request. Those before it still run: a producer may close right after its commit.
async fn start_next(
    mut reader: Reader,
    (node, session, budgets): (Arc<Remoting>, Arc<Session>, Arc<Budgets>),
) -> Option<(Running, Reader)> {
    let arrival = (reader.next(&budgets, &session.ended, || node.is_draining())).await;
    if let Err(error) = &arrival
        && error.kind() == ErrorKind::InvalidData
        && node.may_warn(Warning::BadFrame)
    {
        tracing::warn!(peer = %reader.peer.address, %error, "closed a classic client's connection");
    }
    let Ok(Some(Arrival {
        request,
        refusal,
        hold,
        mut turn,
        slot,
    })) = arrival
    else {
        session.ended.cancel();
        return None;
    };
    let (opaque, encoding, is_one_way) = (request.opaque, request.encoding, request.is_one_way());
    let timer = node.times.start_remoting(request.code);
    let work = match refusal {
        Some(refusal) => std::future::ready(Err(refusal)).boxed(),
        None => in_turn(&mut turn, pin!(session.admit(request))).await,
    };
    let running = async move {
        let outcome = in_turn(&mut turn, work).await;
        drop((hold, timer));
        if let (Some(turn), Ok(_)) = (turn, &outcome) {
            turn.served();
        }
        match outcome {
            Err(refusal) if refusal.form == Form::HangUp => Err(refusal),
            Err(refusal) if refusal.form == Form::Silence => Ok(None),
            _ if is_one_way => Ok(None),
            outcome => {
                let frame = outcome.unwrap_or_else(Refusal::into_frame);
                Ok(Some(Answer::new(
                    frame.answering(opaque, encoding),
                    &budgets,
                    slot,
                )))
            }
        }
    };
    Some((running.boxed(), reader))
}

/// Only a send has a turn.
async fn in_turn<T>(turn: &mut Option<Turn>, work: impl Future<Output = T> + Unpin) -> T {
    match turn {
        Some(turn) => turn.run(work).await,
        None => work.await,
    }
}

fn busy() -> Refusal {
    Refusal::new(
        status::SYSTEM_BUSY,
        "this node has too many bytes in flight; slow down and retry",
    )
}
