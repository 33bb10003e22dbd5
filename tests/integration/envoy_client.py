"""Calls the rate limit service by Envoy's field numbers, so as not to trust our own encoding."""

import struct
from collections import defaultdict
from dataclasses import dataclass

from harness import PATIENCE_S

METHOD = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
OK, OVER_LIMIT = 1, 2
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def fields_of(message):
    """The values of each field, by number."""
    stream = iter(message)

    def read_varint(byte):
        return byte if byte < 0x80 else byte & 0x7F | read_varint(next(stream)) << 7

    fields = defaultdict(list)
    for first in stream:
        tag = read_varint(first)
        value = 8 if tag & 7 == 1 else read_varint(next(stream))
        fields[tag >> 3].append(bytes(next(stream) for _ in range(value)) if tag & 7 else value)
    return fields


def struct_of(message):
    """A google.protobuf.Struct."""

    def value_of(value):
        ((kind, (held,)),) = fields_of(value).items()
        return {
            1: lambda _: None,
            2: lambda number: struct.unpack("<d", number)[0],
            3: bytes.decode,
            4: bool,
            5: struct_of,
            6: lambda items: [value_of(item) for item in fields_of(items)[1]],
        }[kind](held)

    members = map(fields_of, fields_of(message)[1])
    return {member[1][0].decode(): value_of(member[2][0]) for member in members}


def descriptor(hits_addend=None, negative=False, **entries):
    message = b"".join(field(1, field(1, key) + field(2, text)) for key, text in entries.items())
    if hits_addend is not None:
        message += field(3, field(1, hits_addend))
    return message + field(4, int(negative))


@dataclass
class Status:
    code: int
    # Its count, unit and name.
    limit: tuple | None
    remaining: int
    reset_s: int

    @classmethod
    def read(cls, message):
        fields = fields_of(message)
        limit = fields[2] and fields_of(fields[2][0])
        return cls(
            sum(fields[1]),
            (sum(limit[1]), sum(limit[2]), b"".join(limit[3]).decode()) if limit else None,
            sum(fields[3]),
            sum(fields_of(b"".join(fields[4]))[1]),
        )


class Verdict:
    def __init__(self, message):
        fields = fields_of(message)
        self.code = sum(fields[1])
        self.statuses = [Status.read(status) for status in fields[2]]
        pairs = map(fields_of, fields[3])
        self.headers = {pair[1][0].decode(): pair[2][0].decode() for pair in pairs}
        self.body = b"".join(fields[5])


def request_of(domain, *descriptors, hits_addend=0):
    listed = b"".join(field(2, each) for each in descriptors)
    return field(1, domain) + listed + field(3, hits_addend)


def should_rate_limit(channel, *descriptors, hits_addend=0, token=None, timeout_s=PATIENCE_S):
    request = request_of("any-domain", *descriptors, hits_addend=hits_addend)
    metadata = [("headgate-token", token)] if token else []
    call = channel.unary_unary(METHOD)
    return Verdict(call(request, timeout_s, metadata))
