//! Checking back, and what follows when checks run out.
//!
//! A check is ordered, handed to a producer's stream by the gateway that holds it, and only then
//! logged. A crash in between repeats a check, and never spends one that nobody saw.

mod agenda;
mod port;
mod roster;

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use halfmq_config::{CheckSettings, Config, OnExhausted};
use halfmq_engine::{Command, Lane, Locator, Place, Stage};
use halfmq_protocol::cluster::Members;
use halfmq_replication::Halted;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::agenda::Agenda;
pub use self::port::CheckPort;
use self::roster::{Audience, Roster};
pub use self::roster::{SILENCE_FREES_SLOT_MS, SLOTS_PER_PRODUCER};
use crate::Shard;
use crate::metrics::CheckResult;

/// Deadlines are promised within 250 ms.
const TICK: Duration = Duration::from_millis(50);
/// What one round takes from one lane, and in all, which bounds its time under the locks.
const PER_LANE: usize = 256;
const PER_ROUND: usize = 4096;

pub(crate) struct Checker {
    roster: Mutex<Roster>,
    /// A round holds it throughout, and takes it before any other lock.
    agenda: Mutex<Agenda>,
    wake: Notify,
}

impl Checker {
    pub fn new(shards: u32) -> Self {
        Self {
            roster: Mutex::new(Roster::new(shards)),
            agenda: Mutex::default(),
            wake: Notify::new(),
        }
    }

    /// Frees the slot of a check that this client was asked, and returns whether there was one.
    pub fn answered(&self, client_id: &str, transaction: Locator) -> bool {
        let freed = self.roster.lock().free_slot(client_id, transaction);
        if freed {
            self.wake.notify_one();
        }
        freed
    }

    /// The same for a classic producer, which may answer on a new connection, to any gateway.
    pub fn answered_in(&self, producer_group: &str, transaction: Locator) {
        let audience = Audience::Group(producer_group.to_owned());
        if self.roster.lock().free_any_slot(&audience, transaction) {
            self.wake.notify_one();
        }
    }

    /// Whether a producer is connected that could be asked about such a half.
    pub fn can_ask(&self, topic: &str, producer_group: &str) -> bool {
        let audience = Audience::of(topic, producer_group);
        self.roster.lock().can_ask(&audience, topic)
    }

    /// Those that have sent a heartbeat.
    pub fn members(&self, producer_group: &str) -> Members {
        let audience = Audience::Group(producer_group.to_owned());
        let members = self.roster.lock().members(&audience);
        Members { members }
    }
}

/// How long a transaction waits in a stage.
pub(crate) fn wait_ms(stage: Stage, settings: &CheckSettings<'_>) -> u64 {
    let wait = match stage {
        Stage::Sent => settings.timeout,
        Stage::DueAt => Duration::ZERO,
        Stage::Checked(_) => settings.interval,
        Stage::Parked | Stage::Conflicted => settings.parked_retention,
    };
    wait.as_millis() as u64
}

/// Whether the wait in this stage takes a producer to end it.
fn ends_in_check(stage: Stage, settings: &CheckSettings<'_>) -> bool {
    match stage {
        Stage::Sent | Stage::DueAt => true,
        Stage::Checked(checks) => checks < settings.max_checks,
        Stage::Parked | Stage::Conflicted => false,
    }
}

fn exhaust(seen: Place, settings: &CheckSettings<'_>) -> Command {
    match settings.on_exhausted {
        OnExhausted::Park => Command::Park { seen },
        OnExhausted::Discard => Command::Discard { seen },
    }
}

struct Due<'a> {
    deadline_ms: u64,
    place: Place,
    topic: &'a str,
    producer_group: &'a str,
    settings: CheckSettings<'a>,
}

impl Shard {
    pub async fn run_checks(self: Arc<Self>) {
        while let Ok(more) = self.check_round().await {
            if !more {
                let _ = tokio::time::timeout(TICK, self.checker.wake.notified()).await;
            }
        }
    }

    /// Orders the checks that are due, and parks or expires what has waited long enough.
    /// Returns whether it did anything, in which case there may be more.
    pub async fn check_round(&self) -> Result<bool, Halted> {
        let logging = std::mem::take(&mut self.checker.roster.lock().logging);
        for (transaction, proposal) in logging {
            // If it was not logged it does not count, and the transaction is asked about again.
            let _ = proposal.await;
            self.checker.roster.lock().busy.remove(&transaction);
        }
        let (ordered, commands) = self.plan(&self.config.get(), self.now_ms())?;
        let logged = join_all(commands.iter().map(|c| self.leader.propose(c))).await;
        Ok(ordered > 0 || logged.iter().any(Result::is_ok))
    }

    /// Returns the number of checks that it ordered, and the commands to log.
    fn plan(&self, config: &Arc<Config>, now_ms: u64) -> Result<(usize, Vec<Command>), Halted> {
        let agenda = &mut self.checker.agenda.lock();
        let lanes = self.lanes_to_look_at(agenda, config, now_ms);
        (self.checker.roster.lock()).share_among(config.cluster.shards);
        self.checker.roster.lock().expire(now_ms);
        let silences = std::mem::take(&mut self.checker.roster.lock().silences);
        for topic in silences {
            self.counters.note_check_result(topic, CheckResult::Silence);
        }
        let (due, mut commands) = self.gather(agenda, &lanes, config, now_ms)?;
        let ordered = self.order(due, &mut commands, now_ms)?;
        Ok((ordered, commands))
    }

    /// Each lane comes with its topic's name.
    fn lanes_to_look_at(
        &self,
        agenda: &mut Agenda,
        config: &Arc<Config>,
        now_ms: u64,
    ) -> Vec<(Lane, String)> {
        let has_news = std::mem::take(&mut self.checker.roster.lock().has_news);
        let mut topics = agenda.take(now_ms, has_news);
        let mut engine = self.leader.engine();
        // Otherwise they may be the next spell's to hear of.
        if self.leader.holds() {
            topics.extend(engine.take_rescheduled());
        }
        if agenda.adopt(config) {
            topics.extend(engine.lanes().map(|lane| lane.topic));
        }
        let topics = topics.into_iter().filter_map(|id| engine.topic(id));
        let lanes = topics.flat_map(|topic| topic.lanes().map(|lane| (lane, topic.name.clone())));
        lanes.collect()
    }

    /// Returns the transactions that are due for a check, and the commands that end the wait of
    /// the others. It puts each lane's topic back on the agenda.
    fn gather<'a>(
        &self,
        agenda: &mut Agenda,
        lanes: &'a [(Lane, String)],
        config: &'a Config,
        now_ms: u64,
    ) -> Result<(Vec<Due<'a>>, Vec<Command>), Halted> {
        let (mut due, mut commands) = (Vec::new(), Vec::new());
        let same_policy = |(a, _): &(Lane, _), (b, _): &(Lane, _)| {
            (a.topic, &a.producer_group) == (b.topic, &b.producer_group)
        };
        for lanes in lanes.chunk_by(same_policy) {
            let (first, topic) = &lanes[0];
            let group = Some(first.producer_group.as_str()).filter(|group| !group.is_empty());
            let settings = config.transaction_check.resolve(topic, group);
            let audience = Audience::of(topic, &first.producer_group);
            let free_slots =
                LazyCell::new(|| (self.checker.roster.lock()).free_slots(&audience, topic, now_ms));
            for (lane, _) in lanes {
                if ends_in_check(lane.stage, &settings)
                    && !self.checker.roster.lock().can_ask(&audience, topic)
                {
                    agenda.await_producer(lane.topic);
                    continue;
                }
                // Its head need not be read: a freed slot brings a round, and that another look.
                if ends_in_check(lane.stage, &settings) && *free_slots == 0 {
                    agenda.look_at(lane.topic, now_ms);
                    continue;
                }
                let wait_ms = wait_ms(lane.stage, &settings);
                let until_ms = now_ms.saturating_sub(wait_ms);
                let Some(earliest_ms) = self.leader.query(|e| e.earliest_ms(lane, until_ms))?
                else {
                    continue;
                };
                let deadline_ms = earliest_ms.saturating_add(wait_ms);
                agenda.look_at(lane.topic, deadline_ms);
                if deadline_ms > now_ms {
                    continue;
                }
                let room = PER_LANE.min(PER_ROUND.saturating_sub(commands.len()));
                match lane.stage {
                    Stage::Parked | Stage::Conflicted => {
                        let places = self.overdue(lane, until_ms, room)?;
                        commands.extend(places.into_iter().map(|seen| Command::Expire { seen }));
                    }
                    // The last check has had its interval to be answered.
                    Stage::Checked(checks) if checks >= settings.max_checks => {
                        let places = self.overdue(lane, until_ms, room)?;
                        commands.extend(places.into_iter().map(|seen| exhaust(seen, &settings)));
                    }
                    _ => {
                        let places = self.overdue(lane, until_ms, PER_LANE.min(*free_slots))?;
                        due.extend(places.into_iter().map(|place| Due {
                            deadline_ms: place.since_ms + wait_ms,
                            place,
                            topic,
                            producer_group: &lane.producer_group,
                            settings,
                        }));
                    }
                }
            }
        }
        Ok((due, commands))
    }

    /// Orders checks, oldest first, and returns how many. One that has none left gets a command.
    fn order(
        &self,
        mut due: Vec<Due<'_>>,
        commands: &mut Vec<Command>,
        now_ms: u64,
    ) -> Result<usize, Halted> {
        due.sort_by_key(|due| (due.deadline_ms, due.place.transaction));
        let mut ordered = 0;
        for Due {
            deadline_ms,
            place,
            topic,
            producer_group,
            settings,
        } in due
        {
            let audience = Audience::of(topic, producer_group);
            if ordered == PER_ROUND
                || self
                    .checker
                    .roster
                    .lock()
                    .free_slots(&audience, topic, now_ms)
                    == 0
            {
                continue;
            }
            let id = place.transaction;
            let current = self.leader.query(|engine| engine.transaction(id))?;
            let current = current.filter(|current| current.place(id) == Some(place));
            match current.as_ref().and_then(|current| current.pending()) {
                // A re-send restarts the wait, but gives no checks back.
                Some(half) if half.checks >= settings.max_checks => {
                    commands.push(exhaust(place, &settings));
                }
                Some(half) if self.checker.roster.lock().order(id, topic, half, now_ms) => {
                    ordered += 1;
                    (self.counters).note_check_delay(now_ms.saturating_sub(deadline_ms));
                }
                _ => {}
            }
        }
        Ok(ordered)
    }

    /// Up to `limit` places that are due, and that no check is on its way for.
    fn overdue(&self, lane: &Lane, until_ms: u64, limit: usize) -> Result<Vec<Place>, Halted> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let scan = limit + self.checker.roster.lock().busy.len();
        let mut places = self.leader.query(|e| e.waiting(lane, until_ms, scan))?;
        let roster = self.checker.roster.lock();
        places.retain(|place| !roster.busy.contains(&place.transaction));
        places.truncate(limit);
        Ok(places)
    }
}
