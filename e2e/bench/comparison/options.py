"""What every section agrees on."""

from dataclasses import dataclass

GROUP = "bench"
QUEUES = 8
TRANSACTIONS = "bench-transactions"
PLAIN = "bench-plain"
# The Java clients have their own, as the classic one counts all that appears on it.
JAVA_CLASSIC = "bench-java-classic"
JAVA_GRPC = "bench-java-grpc"
# Verifying reads a topic from its start, so these stay empty until then.
VERIFIED = {"grpc": "bench-verified-grpc", "remoting": "bench-verified-remoting"}
TOPIC_TYPES = {
    PLAIN: "normal",
    **dict.fromkeys((TRANSACTIONS, JAVA_CLASSIC, JAVA_GRPC, *VERIFIED.values()), "transaction"),
}


@dataclass(frozen=True)
class Options:
    runs: int
    seconds: int
    warmup: int
    java_warmup: int
    upstream_warmup: int
    producers: int
    connections: int
    body_size: int
    slow_upstream: bool

    @property
    def brief_seconds(self) -> int:
        """For what a short run shows just as well."""
        return min(self.seconds, 2)
