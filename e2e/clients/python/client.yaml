package: rocketmq-python-client
version: 5.1.2
pinned_in: ../../requirements.txt
lacks:
  batch: The client has no batch call.
  close_in_retry: "`shutdown()` waits until the listener has run out of attempts."
