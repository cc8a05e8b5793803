apiVersion: v2
name: halfmq-operator
description: Runs halfmq, a transactional message broker for RocketMQ clients
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [rocketmq, messaging, transactions, operator]
