"""Calls notes.proto's service with gRPC's own library, and prints the outcomes: client.py ADDRESS [CERTIFICATE]"""

import json
import sys
from pathlib import Path

import grpc


def note(text):
    return b"\x0a" + bytes([len(text)]) + text.encode()


def text_of(message):
    return message[2 : 2 + message[1]].decode()


def failure(call):
    try:
        call()
    except grpc.RpcError as error:
        return [error.code().name, error.details()]


options = [("grpc.enable_http_proxy", 0)]
if len(sys.argv) > 2:
    channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials(Path(sys.argv[2]).read_bytes()), options)
else:
    channel = grpc.insecure_channel(sys.argv[1], options)

with channel:
    one = channel.unary_unary("/notes.v1.Notes/One")
    reply, call = one.with_call(note("tea"), metadata=[("tenant", "a"), ("key-bin", b"\xff\x00")])
    large = b"\x12\x80\x80\x80\x01" + bytes(range(256)) * 8192
    compressions = [grpc.Compression.NoCompression, grpc.Compression.Gzip, grpc.Compression.Deflate]
    metadata = dict(call.initial_metadata())
    outcomes = {
        "one": [text_of(reply), metadata["tenant"], metadata["key-bin"].hex()],
        "large": [one(large, compression=each) == large for each in compressions],
        "spread": [text_of(each) for each in channel.unary_stream("/notes.v1.Notes/Spread")(note("a") + b"\x18\x02")],
        "gather": text_of(channel.stream_unary("/notes.v1.Notes/Gather")(map(note, "abc"))),
        "chat": [text_of(each) for each in channel.stream_stream("/notes.v1.Notes/Chat")(map(note, "xy"))],
        "refused": failure(lambda: one(note("refuse"))),
        "late": failure(lambda: one(note("hang"), timeout=0.1))[0],
        "health": channel.unary_unary("/grpc.health.v1.Health/Check")(b"").hex(),
    }
print(json.dumps(outcomes))
