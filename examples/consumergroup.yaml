apiVersion: halfmq.io/v1alpha1
kind: ConsumerGroup
metadata:
  name: billing # for a name like GID_Billing, set spec.groupName
spec:
  clusterRef:
    name: shop
  fifo: false # true keeps each message group in order
  maxAttempts: 5 # then the message goes to the topic %DLQ%billing
  backoff: [1s, 10s, 1m] # between a push consumer's attempts; the last repeats
