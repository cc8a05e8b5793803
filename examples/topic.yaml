apiVersion: halfmq.io/v1alpha1
kind: Topic
metadata:
  name: orders # for a name like Order_Paid, set spec.topicName
spec:
  clusterRef:
    name: shop
  messageType: Transaction
  queues: 4
