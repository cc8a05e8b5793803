package: github.com/apache/rocketmq-clients/golang/v5
version: v5.1.4
pinned_in: go.mod
lacks:
  batch: The client has no batch call.
