"""Our `apache.rocketmq.v2` files describe the same protocol as the official Python client."""

import shutil
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import (
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)
from rocketmq.grpc_protocol import service_pb2

from nodes import REPO

PROTO_ROOT = REPO / "protocol/proto"
PACKAGE_DIR = "apache/rocketmq/v2"


def compile_files(proto_root, out_dir):
    sources = sorted(map(str, (proto_root / PACKAGE_DIR).glob("*.proto")))
    out = out_dir / "descriptors.pb"
    protoc = [sys.executable, "-m", "grpc_tools.protoc"]
    subprocess.run([*protoc, f"-I{proto_root}", f"-o{out}", *sources], check=True)
    return FileDescriptorSet.FromString(out.read_bytes()).file


def official_files():
    """The file that declares MessagingService, and those of its package that it imports."""
    service = service_pb2.DESCRIPTOR
    files = [service, *(file for file in service.dependencies if file.package == service.package)]
    return [FileDescriptorProto.FromString(file.serialized_pb) for file in files]


def facts(files):
    """One line for each fact that a peer can depend on. Order and file layout are not facts."""
    found = set()
    for file in files:
        found.add(f"package {file.package} syntax={file.syntax}")
        found.update(type_facts(file.package, file.message_type, file.enum_type))
        for service in file.service:
            found.update(
                f"rpc {file.package}.{service.name}.{method.name}"
                f" input={method.input_type} client_streaming={method.client_streaming}"
                f" output={method.output_type} server_streaming={method.server_streaming}"
                for method in service.method
            )
    return found


def type_facts(scope, messages, enums):
    for enum in enums:
        for value in enum.value:
            yield f"enum {scope}.{enum.name}.{value.name} number={value.number}"
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"message {name} map_entry={message.options.map_entry}"
        for field in message.field:
            in_oneof = field.HasField("oneof_index")
            yield (
                f"field {name}.{field.name} number={field.number}"
                f" type={FieldDescriptorProto.Type.Name(field.type)}{field.type_name}"
                f" label={FieldDescriptorProto.Label.Name(field.label)}"
                f" oneof={message.oneof_decl[field.oneof_index].name if in_oneof else None}"
                f" proto3_optional={field.proto3_optional}"
                f" options={field.options.SerializeToString().hex()}"
            )
        yield from type_facts(name, message.nested_type, message.enum_type)


def differences(proto_root, out_dir):
    ours, official = facts(compile_files(proto_root, out_dir)), facts(official_files())
    only_ours = [f"only ours: {fact}" for fact in sorted(ours - official)]
    return only_ours + [f"only official: {fact}" for fact in sorted(official - ours)]


def test_descriptors_match_the_official_client(tmp_path):
    found = differences(PROTO_ROOT, tmp_path)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("file", "old", "new", "culprit"),
    [
        ("message", "body = 4", "body = 5", "Message.body"),
        ("message", "bytes body", "string body", "Message.body"),
        ("message", "bytes body = 4;", "", "Message.body"),
        ("message", "bytes body = 4;", "bytes body = 4; bool extra = 5;", "Message.extra"),
        ("message", "repeated string keys", "string keys", "SystemProperties.keys"),
        ("message", "optional string tag", "string tag", "SystemProperties.tag"),
        ("consume", "oneof content", "oneof other", "ReceiveMessageResponse.status"),
        ("lite", "MAX = 2", "MAX = 3", "OffsetOption.Policy.MAX"),
        ("service", "Telemetry(stream ", "Telemetry(", "MessagingService.Telemetry"),
    ],
)
def test_the_comparison_notices_an_edit(tmp_path, file, old, new, culprit):
    root = shutil.copytree(PROTO_ROOT, tmp_path / "proto")
    edited = root / PACKAGE_DIR / f"{file}.proto"
    edited.write_text(edited.read_text().replace(old, new))
    assert any(f".{culprit} " in line for line in differences(root, tmp_path))
