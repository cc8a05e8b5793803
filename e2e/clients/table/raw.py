"""Calls the service with generated stubs, for requests that no client would let through."""

import queue
import time
import uuid
from contextlib import ExitStack
from typing import Any

import grpc
from rocketmq.grpc_protocol import Code, service_pb2, service_pb2_grpc

from table.driver import Json
from table.messages import Message
from table.waiting import DEADLINE_SECONDS


def wire(message: Message, **system: object) -> Json:
    """Gives the message an id, and returns its protobuf fields."""
    message.message_id = f"01{uuid.uuid4().hex.upper()}"
    fields = {
        "message_id": message.message_id,
        "message_type": "NORMAL",
        "body_encoding": "IDENTITY",
        "born_timestamp": {"seconds": int(time.time())},
        "tag": message.tag,
        "keys": message.keys,
    }
    if message.message_group:
        fields |= {"message_type": "FIFO", "message_group": message.message_group}
    if message.deliver_at_ms:
        at = {"seconds": message.deliver_at_ms // 1000}
        fields |= {"message_type": "DELAY", "delivery_timestamp": at}
    return {
        "topic": {"name": message.topic},
        "body": message.body,
        "user_properties": message.properties,
        "system_properties": {**fields, **system},
    }


class Raw:
    def __init__(self, endpoint: str, cleanup: ExitStack) -> None:
        options = [("grpc.enable_http_proxy", 0)]
        channel = cleanup.enter_context(grpc.insecure_channel(endpoint, options))
        self._stub = service_pb2_grpc.MessagingServiceStub(channel)
        self._cleanup = cleanup
        self.headers = [("x-mq-client-id", f"raw-{uuid.uuid4()}"), ("x-mq-language", "PYTHON")]
        host, port = endpoint.split(":")
        self._endpoints = {"scheme": "IPv4", "addresses": [{"host": host, "port": int(port)}]}

    def call(self, method: str, **fields: object) -> Any:
        """Returns the reply, or all the replies of a stream."""
        request = getattr(service_pb2, f"{method}Request")(**fields)
        reply = getattr(self._stub, method)(request, DEADLINE_SECONDS, self.headers)
        return list(reply) if isinstance(reply, grpc.Call) else reply

    def code(self, method: str, **fields: object) -> str:
        reply = self.call(method, **fields)
        if isinstance(reply, list):
            [reply] = [each for each in reply if each.HasField("status")]
        return str(Code.Name(reply.status.code))

    def send(self, message: Message, **system: object) -> str:
        return self.code("SendMessage", messages=[wire(message, **system)])

    def route(self, topic: str) -> Any:
        return self.call("QueryRoute", topic={"name": topic}, endpoints=self._endpoints)

    def introduce(self, group: str, client_type: str = "SIMPLE_CONSUMER") -> Any:
        """Opens a consumer's Telemetry stream, and returns the server's settings for it."""
        settings = {
            "client_type": client_type,
            "request_timeout": {"seconds": 3},
            "subscription": {"group": {"name": group}},
        }
        commands: queue.SimpleQueue[Any] = queue.SimpleQueue()
        commands.put(service_pb2.TelemetryCommand(settings=settings))
        self._cleanup.callback(commands.put, None)
        # The stream is cancelled when nothing refers to it.
        self._telemetry = self._stub.Telemetry(iter(commands.get, None), 600, self.headers)
        return next(self._telemetry).settings
