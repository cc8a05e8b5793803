//! Requests that no sound replica would send. The cluster fails the test at any panic.

use bytes::Bytes;
use halfmq_protocol::replica::request::Kind;
use halfmq_protocol::replica::{
    Append, Ballot, Entry, Handover, LogId, Report, Request, Row, SideRecord, SnapshotPart, Vote,
    reply,
};

use crate::shard::{Shard, ask, converse};

/// Asks on the replica's own runtime, where a panic is noticed.
async fn answer(shard: &Shard, place: u32, kind: Kind) -> Option<reply::Kind> {
    let process = shard.process(place).unwrap();
    let asked = async move { ask(&process.replica, kind).await };
    shard
        .process(place)
        .unwrap()
        .runtime
        .spawn(asked)
        .await
        .unwrap()
}

fn is_refusal(reply: &Option<reply::Kind>) -> bool {
    matches!(reply, Some(reply::Kind::Refused(_)))
}

#[tokio::test]
async fn malformed_requests_are_refused_and_harm_nothing() {
    let (mut shard, favoured) = Shard::of_three().await;
    let (leader, own) = (shard.spell_of(0).await, shard.replica(0).report());
    let (term, node_id) = (leader.term(), own.node_id);
    let vote = Some(Vote {
        term,
        node_id,
        won: true,
    });
    let id = |index| {
        Some(LogId {
            term,
            leader: node_id,
            index,
        })
    };
    let last = leader.log().range().end - 1;
    let entry = |index, kind, records: &[Bytes]| Entry {
        id: id(index),
        time_ms: 0,
        kind,
        records: records.to_vec(),
    };
    let append = |previous, entries| {
        Kind::Append(Append {
            vote,
            previous,
            entries,
            ..Append::default()
        })
    };
    let junk = Bytes::from_static(&[0xFF; 9]);
    let of_term = |term, index| Entry {
        id: Some(LogId {
            term,
            leader: node_id,
            index,
        }),
        ..Entry::default()
    };
    let last_term = Some(Vote {
        term: u64::MAX,
        node_id,
        won: false,
    });
    let requests = [
        ("an append without a vote", Kind::Append(Append::default())),
        (
            "a vote that was not won",
            Kind::Append(Append {
                vote: Some(Vote::default()),
                ..Append::default()
            }),
        ),
        (
            "an entry without an id",
            append(id(last), vec![Entry::default()]),
        ),
        ("a gap", append(id(last), vec![entry(last + 2, 0, &[])])),
        (
            "the largest index",
            append(id(u64::MAX), vec![entry(u64::MAX, 0, &[])]),
        ),
        (
            "an unknown kind",
            append(id(last), vec![entry(last + 1, 9, &[])]),
        ),
        (
            "a kind beyond a byte",
            append(id(last), vec![entry(last + 1, 256, &[])]),
        ),
        (
            "a blank with a record",
            append(
                id(last),
                vec![entry(last + 1, 0, std::slice::from_ref(&junk))],
            ),
        ),
        (
            "members that are junk",
            append(
                id(last),
                vec![entry(last + 1, 2, std::slice::from_ref(&junk))],
            ),
        ),
        (
            "too many records",
            append(
                id(last),
                vec![entry(last + 1, 1, &vec![Bytes::new(); 70_000])],
            ),
        ),
        (
            "terms that go back",
            append(id(last), vec![of_term(0, last + 1)]),
        ),
        (
            "an entry from after its leader",
            append(id(last), vec![of_term(term + 9, last + 1)]),
        ),
        ("a ballot without a vote", Kind::Vote(Ballot::default())),
        (
            "a pre-vote without a vote",
            Kind::PreVote(Ballot::default()),
        ),
        (
            "a ballot that is already won",
            Kind::Vote(Ballot {
                vote,
                last: id(last),
                handover: true,
            }),
        ),
        (
            "the last term",
            Kind::Vote(Ballot {
                vote: last_term,
                last: id(last + 9),
                handover: true,
            }),
        ),
        (
            "a handover without a vote",
            Kind::Handover(Handover::default()),
        ),
        ("an empty snapshot", Kind::Snapshot(SnapshotPart::default())),
        (
            "a snapshot without a vote",
            Kind::Snapshot(SnapshotPart {
                last: id(99),
                ..SnapshotPart::default()
            }),
        ),
    ];
    for (what, kind) in requests {
        for place in [1, 0] {
            let reply = answer(&shard, place, kind.clone()).await;
            assert!(is_refusal(&reply), "{what}: {reply:?}");
        }
    }

    let follower = shard.replica(1);
    assert_eq!(converse(&follower, Vec::new()).await, []);
    let (node_id, group, kind) = (
        follower.node_id(),
        own.group,
        Some(append(None, Vec::new())),
    );
    for (node_id, group, kind) in [
        (node_id, group, None),
        (1, group, kind.clone()),
        (node_id, 0, kind.clone()),
        (node_id, 1, kind),
    ] {
        let replies = converse(
            &follower,
            vec![Request {
                node_id,
                group,
                kind,
            }],
        )
        .await;
        assert!(is_refusal(&replies[0].kind));
    }
    let caller = Report {
        address: "x".repeat(1 << 16),
        replica: u32::MAX,
        ..own
    };
    let reply = answer(&shard, 1, Kind::Survey(caller)).await;
    assert!(matches!(reply, Some(reply::Kind::Report(_))));
    drop(favoured);
    shard.assert_heals(1).await;
}

#[tokio::test]
async fn a_malformed_snapshot_is_never_installed() {
    let (mut shard, favoured) = Shard::of_three().await;
    let node_id = shard.replica(0).node_id();
    let id = |index| {
        Some(LogId {
            term: 1,
            leader: node_id,
            index,
        })
    };
    let vote = Some(Vote {
        term: 1000,
        node_id,
        won: true,
    });
    let header = SnapshotPart {
        vote,
        purged: id(900),
        last: id(901),
        ..SnapshotPart::default()
    };
    let row = |key: Vec<u8>| {
        vec![Row {
            key: key.into(),
            value: vec![0xFF; 9].into(),
        }]
    };
    let side = |locators: [u64; 2]| {
        locators
            .map(|locator| SideRecord {
                locator,
                record: Bytes::new(),
            })
            .to_vec()
    };
    let parts = [
        header.clone(),
        SnapshotPart {
            purged: id(u64::MAX),
            last: id(0),
            ..header.clone()
        },
        SnapshotPart {
            purged: id(u64::MAX),
            last: id(u64::MAX),
            ..header.clone()
        },
        SnapshotPart {
            entries: vec![Entry {
                id: id(5),
                ..Entry::default()
            }],
            ..header.clone()
        },
        SnapshotPart {
            side: side([u64::MAX, 0]),
            ..header.clone()
        },
        SnapshotPart {
            side: side([0, u64::MAX]),
            ..header.clone()
        },
        SnapshotPart {
            rows: row(Vec::new()),
            ..header.clone()
        },
        SnapshotPart {
            rows: row(vec![1; 1 << 16]),
            ..header.clone()
        },
        SnapshotPart {
            rows: row(halfmq_engine::HOST_KEY.to_vec()),
            ..header
        },
    ];
    for (session, part) in (1..).zip(parts) {
        // It asks, sends the part, and then claims that the snapshot is whole.
        let empty = SnapshotPart {
            entries: Vec::new(),
            side: Vec::new(),
            rows: Vec::new(),
            ..part.clone()
        };
        let mut answers = None;
        for part in [empty.clone(), part, empty] {
            let part = SnapshotPart {
                session,
                answers: answers.take(),
                ..part
            };
            if let Some(reply::Kind::Snapshot(progress)) =
                answer(&shard, 1, Kind::Snapshot(part)).await
            {
                assert_ne!(progress.installed, vote);
                answers = Some(progress);
            }
        }
    }
    drop(favoured);
    shard.assert_heals(1).await;
    assert!(
        shard
            .disk(1)
            .files()
            .keys()
            .any(|path| path.ends_with("copy-1/raft"))
    );
}
