"""Stands for all that lies before a gateway: CDNs, an ingress, a mesh and tracers."""

import secrets
import time
from http.client import HTTPConnection

from tests.support.receiver import Receiver, Reply


def added_headers(attempt):
    """Each of these differs from one attempt to the next, as if the client had also changed its network."""
    address, trace, span = f"203.0.113.{attempt}", secrets.token_hex(16), secrets.token_hex(8)
    addresses = """X-Forwarded-For X-Real-IP X-Original-Forwarded-For CF-Connecting-IP True-Client-IP Fastly-Client-IP
        X-Azure-ClientIP X-Azure-SocketIP X-Envoy-External-Address X-Vercel-Forwarded-For Fly-Client-IP L5d-Remote-Ip"""
    ids = """X-Request-Id X-Correlation-Id X-Kong-Request-Id CF-Ray X-Amz-Cf-Id X-Azure-Ref X-Vercel-Id Fly-Request-Id
        Fastly-FF Akamai-GRN X-B3-TraceId X-B3-SpanId X-B3-ParentSpanId X-Datadog-Trace-Id X-Datadog-Parent-Id newrelic
        X-Dynatrace X-Envoy-Peer-Metadata X-Envoy-Peer-Metadata-Id X-Forwarded-Server"""
    return {
        **dict.fromkeys(addresses.split(), address),
        **dict.fromkeys(ids.split(), span),
        "Forwarded": f"for={address};proto=https",
        "Via": f"1.1 {trace}.cloudfront.net (CloudFront)",
        "CDN-Loop": f"cloudflare; loops={attempt}",
        "CF-IPCountry": ("DE", "FR")[attempt % 2],
        "CloudFront-Viewer-Address": f"{address}:{40000 + attempt}",
        "X-Request-Start": f"t={time.time()}",
        "X-Envoy-Attempt-Count": str(attempt),
        "X-Envoy-Expected-Rq-Timeout-Ms": str(15000 - attempt),
        "X-Forwarded-Client-Cert": f'By=spiffe://a/ns/shop/sa/app;Hash={trace * 2};Subject="";URI=spiffe://a/ingress',
        "traceparent": f"00-{trace}-{span}-01",
        "tracestate": f"dd=p:{span}",
        "baggage": f"sentry-trace_id={trace}",
        "sentry-trace": f"{trace}-{span}-1",
        "uber-trace-id": f"{trace}:{span}:0:1",
        "X-Amzn-Trace-Id": f"Root=1-{trace[:8]}-{trace[8:]}",
        "X-Cloud-Trace-Context": f"{trace}/{attempt};o=1",
    }


class Edge(Receiver):
    """A proxy to `port` that adds those headers. It loses the answers to the first `to_lose` POSTs."""

    def __init__(self, port, to_lose=0):
        super().__init__(self._forward)
        self._far_port, self.to_lose = port, to_lose

        class WithPreflights(self.RequestHandlerClass):
            def do_OPTIONS(self):
                self.do_POST()

        self.RequestHandlerClass = WithPreflights

    def _forward(self, request):
        far = HTTPConnection("127.0.0.1", self._far_port)
        far.request(
            request.method, request.path, request.body, dict(request.headers) | added_headers(len(self.requests))
        )
        response = far.getresponse()
        reply = Reply(response.status, {name.title(): value for name, value in response.getheaders()}, response.read())
        far.close()
        if request.method == "POST" and self.to_lose:
            self.to_lose -= 1
            return Reply(504)  # as a CDN says that it gave up
        return reply
