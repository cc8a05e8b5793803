package: rocketmq
version: 5.0.0
pinned_in: Cargo.toml
# The client's 4 MiB limit on a reply also counts the message's other fields.
max_body_bytes: 4190000
# The poll's time is also the whole receive's deadline, so a shorter one would assert a speed.
min_poll: 5
lacks:
  change_invisible: The client has no such call.
  namespace: The client's setting for it is private.
  push: The client has no push consumer.
  recall: The client has no such call.
  second_decision: A decision consumes the transaction, so a second one does not compile.
