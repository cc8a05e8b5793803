//! What a send may hold, and how it reaches a consumer.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use halfmq_protocol::admin::{CreateTopicRequest, TopicType};
use halfmq_protocol::rocketmq::{Code, Encoding, Message, MessageType, SystemProperties};
use serde_json::json;

use crate::support::wire::*;
use crate::support::*;

fn with(edit: impl FnOnce(&mut SystemProperties)) -> Message {
    let mut system = SystemProperties::default();
    edit(&mut system);
    message("body", system)
}

fn compressed(body: Vec<u8>) -> Message {
    Message {
        body: body.into(),
        ..with(|it| it.set_body_encoding(Encoding::Gzip))
    }
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_batch_with_a_bad_message_is_refused_whole_with_upstreams_code() {
    let (node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    let in_days = |days: u64| Some((SystemTime::now() + Duration::from_hours(24 * days)).into());
    let typed = |kind: MessageType, group: Option<&str>, due| {
        with(|it| {
            it.set_message_type(kind);
            (it.message_group, it.delivery_timestamp) = (group.map(Into::into), due);
        })
    };
    let property = |name: &str| Message {
        user_properties: [(name.to_owned(), "1".to_owned())].into(),
        ..with(|_| {})
    };
    let conflict = Code::MessagePropertyConflictWithType;
    let mebibyte = gzip(&vec![0; 1 << 20]);
    for (bad, expected, word) in [
        (
            in_group(&"g".repeat(64), "x"),
            Code::IllegalMessageGroup,
            "63",
        ),
        (in_group(" ", "x"), Code::IllegalMessageGroup, "blank"),
        (in_group("a\nb", "x"), Code::IllegalMessageGroup, "control"),
        (
            typed(MessageType::Fifo, None, None),
            Code::IllegalMessageGroup,
            "FIFO",
        ),
        (
            typed(MessageType::Delay, None, None),
            Code::IllegalDeliveryTime,
            "time",
        ),
        (
            typed(MessageType::Delay, None, in_days(367)),
            Code::IllegalDeliveryTime,
            "year",
        ),
        (
            typed(MessageType::Transaction, None, in_days(1)),
            conflict,
            "delivery time",
        ),
        (
            typed(MessageType::Transaction, Some("g"), None),
            conflict,
            "message group",
        ),
        (
            typed(MessageType::Fifo, Some("g"), in_days(1)),
            conflict,
            "not both",
        ),
        (
            typed(MessageType::Priority, None, None),
            Code::NotImplemented,
            "priority",
        ),
        (
            property("TIMER_DELIVER_MS"),
            Code::IllegalMessagePropertyKey,
            "reserved",
        ),
        (
            Message {
                topic: named("other"),
                ..with(|_| {})
            },
            Code::MessageCorrupted,
            "one topic",
        ),
        (in_group("g", ""), Code::MessageBodyEmpty, "empty"),
        (
            compressed(b"plain".into()),
            Code::MessageCorrupted,
            "inflate",
        ),
        (
            compressed(mebibyte[..100].into()),
            Code::MessageCorrupted,
            "inflate",
        ),
        (
            compressed(mebibyte.repeat(65)),
            Code::MessageBodyTooLarge,
            "64 MiB",
        ),
        (
            Message {
                topic: named("%DLQ%billing"),
                ..with(|_| {})
            },
            Code::IllegalTopic,
            "reserved",
        ),
    ] {
        let status = wire.try_send(vec![with(|_| {}), bad]).await.status.unwrap();
        assert_eq!(status.code(), expected, "{status:?}");
        assert_mentions(&status.message, &[word]);
    }
    assert_eq!(admin::topic(&client).await.messages, 0);

    let longest = in_group(&"g".repeat(63), "x");
    wire.send(vec![longest, typed(MessageType::Delay, None, in_days(365))])
        .await;
    let topic = admin::topic(&client).await;
    assert_eq!((topic.messages, topic.delayed), (1, 1));
}

#[tokio::test]
async fn a_typed_topic_lists_and_takes_its_type_alone() {
    let (node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    let kinds = [
        (TopicType::Normal, MessageType::Normal, with(|_| {})),
        (TopicType::Fifo, MessageType::Fifo, in_group("g", "body")),
        // The epoch itself.
        (
            TopicType::Delay,
            MessageType::Delay,
            with(|it| it.delivery_timestamp = Some(Default::default())),
        ),
    ];
    for (topic_type, accepted, _) in &kinds {
        let name = accepted.as_str_name();
        let create = CreateTopicRequest {
            name: name.into(),
            r#type: (*topic_type).into(),
            ..Default::default()
        };
        client
            .admin(create, async |api, r| api.create_topic(r).await)
            .await
            .unwrap();
        let route = client.route(name).await.unwrap();
        assert_eq!(Vec::from_iter(route[0].accept_message_types()), [*accepted]);
        for (_, kind, message) in &kinds {
            let message = Message {
                topic: named(name),
                ..message.clone()
            };
            let expected = if kind == accepted {
                Code::Ok
            } else {
                Code::MessagePropertyConflictWithType
            };
            assert_eq!(code(wire.try_send(vec![message]).await.status), expected);
        }
        let taken = wire.reading(name, GROUP).take(1).await;
        assert_eq!(system(&taken[0]).message_type(), *accepted);
    }
}

#[tokio::test]
async fn a_compressed_body_is_inflated_only_for_a_client_that_cannot() {
    let (node, _client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(b"plain").unwrap();
    for (body, helped) in [
        (gzip(b"plain"), &["RUST"][..]),
        (zlib.finish().unwrap(), &["RUST", "HTTP"]),
    ] {
        wire.send(vec![compressed(body.clone())]).await;
        for language in ["JAVA", "HTTP", "RUST"] {
            let mut reader = wire.reading(TOPIC, language);
            reader.language = language;
            let taken = &reader.take(1).await[0];
            let expected = match helped.contains(&language) {
                true => (&b"plain"[..], Encoding::Identity),
                false => (&body[..], Encoding::Gzip),
            };
            assert_eq!(
                (&taken.body[..], system(taken).body_encoding()),
                expected,
                "{language}"
            );
        }
    }
}

#[tokio::test]
async fn bodies_that_inflate_beyond_one_reply_come_in_the_next_at_no_cost() {
    let (node, _client) = Node::standalone(json!({})).await;
    let mut wire = Wire::connect(&node).await;
    wire.language = "RUST";
    wire.send(vec![compressed(gzip(&vec![b'x'; 3 << 20])); 3])
        .await;
    let first = wire.lease(60 * DEADLINE, DEADLINE).await;
    assert_eq!(first.len(), 2);
    for message in first.iter().chain(&wire.take(1).await) {
        assert_eq!(
            (message.body.len(), system(message).delivery_attempt()),
            (3 << 20, 1)
        );
    }
}

#[tokio::test]
async fn a_namespace_is_echoed_but_separates_nothing() {
    let (node, client) = Node::standalone(json!({})).await;
    let wire = Wire::connect(&node).await;
    send_normal(&client, "shared").await;
    let mut poll = wire.poll(DEADLINE);
    let topic = poll.message_queue.as_mut().unwrap().topic.as_mut().unwrap();
    topic.resource_namespace = "shop".into();
    let asked = Some(topic.clone());
    let received = wire.receive(poll).await.unwrap();
    assert_eq!((text(&received[0]), &received[0].topic), ("shared", &asked));
}
