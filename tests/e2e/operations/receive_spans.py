"""Receives OTLP/HTTP on a loopback port, decodes it with OpenTelemetry's messages, and prints each span as JSON."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def to_dict(attributes):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in attributes}


class SpanHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for batch in request.resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
                ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
                line = {"name": span.name, **ids, **to_dict(batch.resource.attributes), **to_dict(span.attributes)}
                print(json.dumps(line), flush=True)
        self.send_response(200)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), SpanHandler)
print("listening", file=sys.stderr, flush=True)
server.serve_forever()
