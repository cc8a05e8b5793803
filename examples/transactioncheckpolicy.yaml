apiVersion: halfmq.io/v1alpha1
kind: TransactionCheckPolicy
metadata:
  name: orders
spec:
  clusterRef:
    name: shop
  topics: [orders]
  timeout: 20s # until the first check
  interval: 10s # between checks
  maxChecks: 5 # then the transaction is parked
