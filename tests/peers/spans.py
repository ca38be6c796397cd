"""Decodes the OTLP request on standard input with the official classes, and prints its spans as JSON."""

import json
import sys

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
)


def flat(attributes):
    return {pair.key: next(iter(MessageToDict(pair.value).values())) for pair in attributes}


request = ExportTraceServiceRequest.FromString(sys.stdin.buffer.read())
spans = [
    {
        "name": span.name,
        "trace": span.trace_id.hex(),
        "id": span.span_id.hex(),
        "parent": span.parent_span_id.hex(),
        "start": span.start_time_unix_nano,
        "end": span.end_time_unix_nano,
        **flat(group.resource.attributes),
        **flat(span.attributes),
    }
    for group in request.resource_spans
    for scope in group.scope_spans
    for span in scope.spans
]
print(json.dumps(spans))
