"""`python -m semel.demo`: the shop as a server, and a client for it, for the demo chart."""

import sys
from typing import Annotated

import httpx
import typer

from semel.commands.options import LOOPBACK, flag
from semel.commands.serve import AdminPort, Host, Port

SHOP_PORT = 8000
AMOUNT = 42

app = typer.Typer(help="A small shop that counts everything it is made to do.", no_args_is_help=True)


@app.command()
def serve(host: Host = LOOPBACK, port: Port = SHOP_PORT, admin_port: AdminPort = None) -> None:
    """Take charges at /charges, and webhooks at /webhooks/orders, where each one fails twice."""
    from semel.demo.shop import Shop
    from semel.running import run_until_signal
    from semel_core import server

    listen = server.Listen(host, port, admin_port)
    run_until_signal(lambda stop: server.serve(Shop().app, listen, stop=stop, config=dict), "info")


@app.command()
def charge(order: str, shop: Annotated[str, flag("--shop", "The shop's URL.")], amount: int = AMOUNT) -> None:
    """Charge an order, with its name as the Idempotency-Key."""
    _show(httpx.post(f"{shop}/charges", json={"order": order, "amount": amount}, headers={"Idempotency-Key": order}))
    print(f"Times that the shop has charged {order}:", _read(f"{shop}/charges").json().get(order, 0))


@app.command()
def publish(
    order: str,
    sink: Annotated[str, flag("--sink", "The HttpSink, as NAMESPACE/NAME.")],
    sink_url: Annotated[str, flag("--sink-url", "From the sink's Secret.")],
    sink_token: Annotated[str, flag("--sink-token", "Likewise.")],
) -> None:
    """Publish a webhook about an order."""
    headers = {"Idempotency-Key": order, "Authorization": f"Bearer {sink_token}"}
    namespace, _, name = sink.partition("/")
    _show(
        httpx.post(f"{sink_url}/v1/namespaces/{namespace}/sinks/{name}/messages", json={"paid": order}, headers=headers)
    )


@app.command()
def attempts(receiver: Annotated[str, flag("--receiver", "The receiver's URL.")]) -> None:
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
