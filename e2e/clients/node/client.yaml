package: rocketmq-client-nodejs
version: 1.0.8
pinned_in: package.json
# The client's 4 MiB limit on a reply also counts the message's other fields.
max_body_bytes: 4190000
lacks:
  batch: The client has no batch call.
  close_in_retry: "`shutdown()` waits until the listener has run out of attempts."
