# halfmq standalone --config config/example.yaml
# Every key is optional, and docs/reference.md describes them all.
dataDir: halfmq-data
listen:
  grpc: 127.0.0.1:8081
  http: 127.0.0.1:5557
  remotingNameserver: 127.0.0.1:9876
  remotingBroker: 127.0.0.1:10911
storage:
  segmentSize: 64Mi
  minFree: 100Mi
log:
  format: text
  level: info

# Edits from here on apply without a restart, also to transactions that are already pending.
transactionCheck:
  timeout: 6s
  interval: 60s
  maxChecks: 15
  onExhausted: Park
  parkedRetention: 30d
  policies:
    - name: orders
      topics: [orders]
      timeout: 20s
      interval: 10s
      maxChecks: 5
retention: 72h
retentionSize: 10Gi
