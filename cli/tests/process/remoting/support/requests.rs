//! Requests as real clients fill them in. `.with(name, value)` changes a field.

use std::time::Duration;

use bytes::Bytes;
use halfmq_remoting::{batch, properties};

use super::*;

pub const PRODUCERS: &str = "checkout";
pub const RETRIES: &str = "%RETRY%billing";
pub const DEAD_LETTERS: &str = "%DLQ%billing";
pub const BORN_MS: u64 = 1_700_000_000_000;

pub fn route(topic: &str) -> Frame {
    Frame::request(code::ROUTE).with("topic", topic)
}

pub fn unique_key() -> String {
    format!("{:032X}", fastrand::u128(..))
}

pub fn joined(pairs: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (name, value) in pairs {
        properties::push(&mut text, name, value);
    }
    text
}

/// As Go sends, with the long names.
pub fn send(topic: &str, queue: i32, body: impl AsRef<[u8]>) -> Frame {
    let key = unique_key();
    Frame::request(code::SEND)
        .with("producerGroup", PRODUCERS)
        .with("topic", topic)
        .with("defaultTopic", "TBW102")
        .with("defaultTopicQueueNums", 4)
        .with("queueId", queue)
        .with("sysFlag", 0)
        .with("bornTimestamp", BORN_MS)
        .with("flag", 0)
        .with(
            "properties",
            joined(&[("UNIQ_KEY", &key), ("WAIT", "true")]),
        )
        .with("reconsumeTimes", 0)
        .with("unitMode", false)
        .with("maxReconsumeTimes", 0)
        .with("batch", false)
        .with_body(Bytes::copy_from_slice(body.as_ref()))
}

/// Adds properties to a send.
pub fn having(mut send: Frame, pairs: &[(&str, &str)]) -> Frame {
    let properties = send.fields["properties"].to_owned() + &joined(pairs);
    send.fields.insert("properties", properties);
    send
}

/// The same send as Java makes it, with a letter for each name.
pub fn in_letters(mut send: Frame) -> Frame {
    let names = "producerGroup topic defaultTopic defaultTopicQueueNums queueId sysFlag bornTimestamp \
                 flag properties reconsumeTimes unitMode maxReconsumeTimes batch";
    for (letter, name) in ('a'..).zip(words(names)) {
        let value = send.fields.remove(name).unwrap();
        send.fields.insert(&letter.to_string(), value);
    }
    send.code = code::SEND_SHORT;
    send
}

pub fn entry(body: &str, pairs: &[(&str, &str)]) -> batch::Entry {
    batch::Entry {
        flag: 0,
        body: body.to_owned().into(),
        properties: joined(pairs),
    }
}

pub fn send_batch(topic: &str, queue: i32, entries: &[batch::Entry]) -> Frame {
    send(topic, queue, batch::encode(entries)).with("batch", true)
}

pub fn half(topic: &str, queue: i32, body: &str) -> Frame {
    let send = send(topic, queue, body).with("sysFlag", sys_flag::PREPARED);
    having(send, &[("TRAN_MSG", "true"), ("PGROUP", PRODUCERS)])
}

/// The decision on the half that `sent` answered. It is not one-way, so that a test can await it.
pub fn decide(sent: &Frame, verdict: i32) -> Frame {
    Frame::request(code::END_TRANSACTION)
        .with("producerGroup", PRODUCERS)
        .with("commitOrRollback", verdict)
        .with("commitLogOffset", id_of(sent).offset)
        .with("tranStateTableOffset", &sent.fields["queueOffset"])
        .with("msgId", &sent.fields["transactionId"])
        .with("transactionId", &sent.fields["transactionId"])
        .with("fromTransactionCheck", false)
}

pub fn answer_check(check: &Frame, verdict: i32) -> Frame {
    let answer = Frame::request(code::END_TRANSACTION)
        .with("producerGroup", PRODUCERS)
        .with("commitOrRollback", verdict)
        .with("fromTransactionCheck", true);
    let echoed = words("commitLogOffset tranStateTableOffset msgId transactionId");
    (echoed.iter()).fold(answer, |it, name| it.with(name, &check.fields[*name]))
}

fn about_queue(code: i32, topic: &str, queue: u32) -> Frame {
    let request = Frame::request(code).with("consumerGroup", GROUP);
    request.with("topic", topic).with("queueId", queue)
}

/// A pull consumer's: it brings its own filter, and does not wait.
pub fn pull(topic: &str, queue: u32, offset: i64) -> Frame {
    about_queue(code::PULL, topic, queue)
        .with("queueOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", sys_flag::PULL_HAS_FILTER)
        .with("commitOffset", 0)
        .with("suspendTimeoutMillis", 20_000)
        .with("subscription", "*")
        .with("subVersion", 0)
        .with("expressionType", "TAG")
}

/// A push consumer's, from queue 0 of [`TOPIC`]: its filter is in its heartbeat.
pub fn pull_as_member(offset: i64) -> Frame {
    let mut pull = pull(TOPIC, 0, offset).with("sysFlag", 0);
    pull.fields.remove("subscription");
    pull.with("subVersion", 1)
}

fn flagged(pull: Frame, flag: i32) -> Frame {
    let flags = number(&pull, "sysFlag") | i64::from(flag);
    pull.with("sysFlag", flags)
}

pub fn waiting(pull: Frame, wait: Duration) -> Frame {
    flagged(pull, sys_flag::PULL_MAY_WAIT).with("suspendTimeoutMillis", wait.as_millis())
}

pub fn committing(pull: Frame, offset: i64) -> Frame {
    flagged(pull, sys_flag::PULL_COMMITS).with("commitOffset", offset)
}

pub fn query_offset(topic: &str, queue: u32) -> Frame {
    about_queue(code::QUERY_OFFSET, topic, queue)
}

pub fn update_offset(topic: &str, queue: u32, offset: i64) -> Frame {
    about_queue(code::UPDATE_OFFSET, topic, queue).with("commitOffset", offset)
}

/// For the codes 29 to 32.
pub fn query_queue(code: i32, topic: &str, queue: u32) -> Frame {
    let request = Frame::request(code).with("topic", topic);
    request.with("queueId", queue)
}

pub fn query_key(topic: &str, key: &str) -> Frame {
    Frame::request(code::QUERY_MESSAGES)
        .with("topic", topic)
        .with("key", key)
        .with("maxNum", 32)
        .with("beginTimestamp", 0)
        .with("endTimestamp", i64::MAX)
}

pub fn view(offset: u64) -> Frame {
    Frame::request(code::VIEW_MESSAGE).with("offset", offset as i64)
}

pub fn send_back(offset: u64, delay_level: i32) -> Frame {
    Frame::request(code::SEND_BACK)
        .with("group", GROUP)
        .with("offset", offset as i64)
        .with("delayLevel", delay_level)
        .with("maxReconsumeTimes", 16)
}

/// What a heartbeat says of a push consumer of [`TOPIC`].
pub fn consumer(filter: &str) -> Value {
    json!({
        "groupName": GROUP,
        "consumeType": "CONSUME_PASSIVELY",
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET",
        "unitMode": false,
        "subscriptionDataSet": [
            {"topic": TOPIC, "subString": filter, "expressionType": "TAG", "subVersion": 1},
            {"topic": RETRIES, "subString": "*", "expressionType": "TAG", "subVersion": 1},
        ],
    })
}

pub fn heartbeat(client_id: &str, consumer: Value) -> Frame {
    let producers = json!([{"groupName": "CLIENT_INNER_PRODUCER"}]);
    let body =
        json!({"clientID": client_id, "producerDataSet": producers, "consumerDataSet": [consumer]});
    Frame::request(code::HEARTBEAT).with_body(body.to_string())
}

pub fn producer_heartbeat(client_id: &str, group: &str) -> Frame {
    let producers = json!([{"groupName": group}]);
    let body = json!({"clientID": client_id, "producerDataSet": producers, "consumerDataSet": []});
    Frame::request(code::HEARTBEAT).with_body(body.to_string())
}

pub fn unregister(client_id: &str) -> Frame {
    Frame::request(code::UNREGISTER).with("clientID", client_id)
}

pub fn consumer_list() -> Frame {
    Frame::request(code::CONSUMER_LIST).with("consumerGroup", GROUP)
}

/// A lock or an unlock, of queues of [`TOPIC`].
pub fn locking(code: i32, client_id: &str, broker: &str, queues: &[u32]) -> Frame {
    let queue = |id| json!({"brokerName": broker, "queueId": id, "topic": TOPIC});
    let queues = Vec::from_iter(queues.iter().map(queue));
    let body = json!({"consumerGroup": GROUP, "clientId": client_id, "mqSet": queues});
    Frame::request(code).with_body(body.to_string())
}

pub fn check_sql(text: &str) -> Frame {
    let subscription = json!({"topic": TOPIC, "subString": text, "expressionType": "SQL92"});
    let body = json!({"clientId": "a", "group": GROUP, "subscriptionData": subscription});
    Frame::request(code::CHECK_FILTER).with_body(body.to_string())
}
