package: rocketmq-client-java
version: 5.2.2
pinned_in: pom.xml
lacks:
  batch: The client has no batch call.
