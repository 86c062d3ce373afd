"""`python -m semel_cli.demo`: the shop as a server, and a client for it, for the demo chart."""

import sys

import click
import httpx

from semel_cli.options import admin_port_flag, flag, host_flag, port_flag

SHOP_PORT = 8000
AMOUNT = 42


@click.group()
def app() -> None:
    """A small shop that counts everything it is made to do."""


@app.command()
@host_flag
@port_flag("--port", "The port to listen on.", SHOP_PORT)
@admin_port_flag
def serve(host: str, port: int, admin_port: int | None) -> None:
    """Take charges at /charges, and webhooks at /webhooks/orders, where each one fails twice."""
    from semel_cli.demo.shop import Shop
    from semel_cli.event_loop import run_until_signal
    from semel_core import server

    listen = server.Listen(host, port, admin_port)
    run_until_signal(lambda stop: server.serve(Shop().app, listen, stop=stop, config=dict), "info")


@app.command()
@click.argument("order")
@flag("--shop", "The shop's URL.", required=True)
@click.option("--amount", default=AMOUNT)
def charge(order: str, shop: str, amount: int) -> None:
    """Charge an order, with its name as the Idempotency-Key."""
    _show(httpx.post(f"{shop}/charges", json={"order": order, "amount": amount}, headers={"Idempotency-Key": order}))
    print(f"Times that the shop has charged {order}:", _read(f"{shop}/charges").json().get(order, 0))


@app.command()
@click.argument("order")
@flag("--sink", "The HttpSink, as NAMESPACE/NAME.", required=True)
@flag("--sink-url", "From the sink's Secret.", required=True)
@flag("--sink-token", "Likewise.", required=True)
def publish(order: str, sink: str, sink_url: str, sink_token: str) -> None:
    """Publish a webhook about an order."""
    headers = {"Idempotency-Key": order, "Authorization": f"Bearer {sink_token}"}
    namespace, _, name = sink.partition("/")
    _show(
        httpx.post(f"{sink_url}/v1/namespaces/{namespace}/sinks/{name}/messages", json={"paid": order}, headers=headers)
    )


@app.command()
@flag("--receiver", "The receiver's URL.", required=True)
def attempts(receiver: str) -> None:
    """List the calls that the receiver has had."""
    for call in _read(receiver).json():
        print(f"{call['secondsAgo']:6.1f} s ago  {call['status']}  {call['body']}")


def _read(url: str) -> httpx.Response:
    return httpx.get(url).raise_for_status()


def _show(answer: httpx.Response) -> None:
    replayed = "  (Idempotent-Replayed: true)" if "idempotent-replayed" in answer.headers else ""
    print(f"{answer.status_code} {answer.text.strip()}{replayed}")


if __name__ == "__main__":
    try:
        app()
    except httpx.HTTPError as error:
        sys.exit(f"error: the request to {error.request.url} failed: {error!r}")
