//! Trust is judged by rustls, as the nodes judge it.

use std::collections::HashSet;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;

use super::*;

const MINUTE: Duration = Duration::from_mins(1);
const DAY: Duration = Duration::from_hours(24);

fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    let sections = CertificateDer::pem_slice_iter(pem.as_bytes());
    sections.map(Result::unwrap).collect()
}

/// Whether `node` accepts `peer`, both as a client and as a server.
fn accepts(node: &NodeFiles, peer: &NodeFiles, now: Timestamp) -> bool {
    // The provider that the nodes use.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&node.ca));
    let roots = Arc::new(roots);
    let key = PrivateKeyDer::from_pem_slice(peer.key.as_bytes()).unwrap();
    let peer = CertifiedKey::from_der(certificates(&peer.certificate), key, &provider).unwrap();
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second() as u64));
    let name = halfmq_config::Tls::NODE_NAME.try_into().unwrap();
    let of_clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
    let of_servers = WebPkiServerVerifier::builder_with_provider(roots, provider);
    let (of_clients, of_servers) = (of_clients.build().unwrap(), of_servers.build().unwrap());
    of_clients
        .verify_client_cert(&peer.cert[0], &[], now)
        .is_ok()
        && of_servers
            .verify_server_cert(&peer.cert[0], &[], &name, &[], now)
            .is_ok()
}

/// An operator, and pods that take as long as they may to see a change.
#[derive(Clone)]
struct World {
    lifetimes: Lifetimes,
    now: Timestamp,
    stored: Stored,
    /// Each version that a pod may have, with the time at which it was replaced.
    replaced: Vec<(NodeFiles, Timestamp)>,
    current: NodeFiles,
}

impl World {
    fn new(certificate: Duration, ca: Duration) -> Self {
        let lifetimes = Lifetimes::new(certificate, ca).unwrap();
        // Close to 2050, from which dates are encoded differently.
        let now = "2049-11-01T00:00:00Z".parse().unwrap();
        let stored = advance(&Stored::default(), lifetimes, now).unwrap();
        Self {
            lifetimes,
            now,
            current: stored.node.clone(),
            stored,
            replaced: Vec::new(),
        }
    }

    /// Makes a pass after `delay`, and checks that all pods trust each other.
    #[track_caller]
    fn pass_after(&mut self, delay: Duration) {
        self.now += delay;
        self.stored = advance(&self.stored, self.lifetimes, self.now).unwrap();
        let again = advance(&self.stored, self.lifetimes, self.now).unwrap();
        assert!(again == self.stored, "a second pass wrote at {}", self.now);
        if self.stored.node != self.current {
            let old = std::mem::replace(&mut self.current, self.stored.node.clone());
            self.replaced.push((old, self.now));
        }
        self.replaced
            .retain(|(_, at)| self.now < *at + self.lifetimes.spread());
        let in_use = || {
            self.replaced
                .iter()
                .map(|(files, _)| files)
                .chain([&self.current])
        };
        for (node, peer) in in_use().flat_map(|node| in_use().map(move |peer| (node, peer))) {
            assert!(accepts(node, peer, self.now), "distrust at {}", self.now);
        }
    }

    #[track_caller]
    fn run(&mut self, passes: u32) {
        (0..passes).for_each(|_| self.pass_after(self.lifetimes.poll_interval()));
    }

    fn trusts_only_a_ca_other_than(&self, old: &str) -> bool {
        certificates(&self.current.ca).len() == 1 && self.current.ca != old
    }
}

#[test]
fn nothing_changes_until_two_thirds_of_the_lifetime_have_passed() {
    let mut world = World::new(90 * DAY, 1095 * DAY);
    let first = world.stored.clone();
    world.pass_after(60 * DAY - MINUTE);
    assert!(world.stored == first);
    world.pass_after(MINUTE);
    assert!(world.stored.authorities == first.authorities);
    assert!(world.current.key != first.node.key);
    assert!(!accepts(&world.current, &first.node, world.now + 31 * DAY));
    assert!(accepts(
        &world.current,
        &world.current,
        world.now + 89 * DAY
    ));
}

#[test]
fn nodes_trust_each_other_through_every_rotation() {
    for ca_minutes in [2, 3] {
        let mut world = World::new(MINUTE, ca_minutes * MINUTE);
        let mut single_cas = HashSet::new();
        for _ in 0..12 * 2 * ca_minutes {
            world.run(1);
            if world.trusts_only_a_ca_other_than("") {
                single_cas.insert(world.current.ca.clone());
            }
        }
        assert!(single_cas.len() >= 3, "{}", single_cas.len());
    }
}

#[test]
fn another_clusters_node_is_refused() {
    let [ours, theirs] = [(); 2].map(|()| World::new(DAY, 2 * DAY));
    assert!(!accepts(&ours.current, &theirs.current, ours.now));
}

#[test]
fn either_secret_can_be_lost_at_any_stage() {
    let losses: [fn(&mut Stored); 5] = [
        |stored| stored.authorities = Authorities::default(),
        |stored| stored.authorities.keys = "damaged".to_owned(),
        |stored| (stored.node, stored.changed_at) = Default::default(),
        |stored| stored.node.key = stored.authorities.keys.clone(),
        |stored| stored.node.ca.truncate(100),
    ];
    let mut world = World::new(90 * DAY, 180 * DAY);
    let first_ca = world.current.ca.clone();
    world.pass_after(60 * DAY);
    world.pass_after(60 * DAY - 30 * MINUTE);
    for _ in 0..6 {
        for lose in losses {
            let mut world = world.clone();
            lose(&mut world.stored);
            world.pass_after(Duration::ZERO);
            world.run(6);
            assert!(world.trusts_only_a_ca_other_than(&first_ca));
        }
        world.run(1);
    }
}

#[test]
fn a_stage_is_timed_from_its_write_and_not_from_the_calendar() {
    let mut world = World::new(90 * DAY, 180 * DAY);
    let first_ca = world.current.ca.clone();
    world.pass_after(60 * DAY);
    // The operator stored the next CA, but was stopped before it told the nodes.
    let due = world.now + 60 * DAY;
    world.stored.authorities = advance(&world.stored, world.lifetimes, due)
        .unwrap()
        .authorities;
    world.pass_after(70 * DAY);
    world.run(4);
    assert!(world.trusts_only_a_ca_other_than(&first_ca));
}

#[test]
fn what_expired_while_the_operator_was_away_is_replaced_at_once() {
    for away in [100 * DAY, 2000 * DAY] {
        let world = World::new(90 * DAY, 1095 * DAY);
        let now = world.now + away;
        assert!(!accepts(&world.current, &world.current, now));
        let repaired = advance(&world.stored, world.lifetimes, now).unwrap().node;
        assert!(accepts(&repaired, &repaired, now));
    }
}

#[test]
fn a_new_lifetime_applies_without_distrust() {
    let mut world = World::new(90 * DAY, 1095 * DAY);
    let first_ca = world.current.ca.clone();
    world.pass_after(DAY);
    world.lifetimes = Lifetimes::new(MINUTE, 2 * MINUTE).unwrap();
    world.run(6);
    assert!(world.trusts_only_a_ca_other_than(&first_ca));
    world.lifetimes = Lifetimes::new(90 * DAY, 1095 * DAY).unwrap();
    for _ in 0..30 {
        world.now += Duration::from_secs(5);
        world.stored = advance(&world.stored, world.lifetimes, world.now).unwrap();
        assert!(accepts(&world.stored.node, &world.stored.node, world.now));
    }
}

#[test]
fn unusable_lifetimes_are_refused_with_the_cure() {
    let refusal = |certificate, ca| Lifetimes::new(certificate, ca).unwrap_err().to_string();
    assert!(refusal(MINUTE / 2, DAY).contains("use from 1m to 3650d"));
    assert!(refusal(90 * DAY, 100 * DAY).contains("raise it to 180d"));
}
