"""`semel serve`: one service in this process."""

from pathlib import Path
from typing import Annotated

import typer

from semel.commands.options import GATEWAY_PORT, LOOPBACK, SINK_PORT, STORE_PORT, LogLevel, flag, port_flag

app = typer.Typer(help="Run one service, until SIGTERM or SIGINT.", no_args_is_help=True)

Host = Annotated[str, flag("--host", "The address to listen on.")]
Port = Annotated[int, port_flag("--port", "The port to listen on.")]
AdminPort = Annotated[int | None, port_flag("--admin-port", "Serve /healthz, /readyz, /metrics and /configz here.")]
StoreUrl = Annotated[str, flag("--store", "The store's URL.", also_from=("SEMEL_STORE_URL",), metavar="URL")]
RootKeyFile = Annotated[
    Path | None,
    flag("--root-key-file", "Require tokens derived from the key in this file. Needed to listen beyond loopback."),
]


@app.command()
def store(
    redis: Annotated[
        str,
        flag(
            "--redis",
            "Redis or Valkey, as redis://HOST:PORT, unix:///PATH, redis+sentinel://HOST:PORT,HOST:PORT/MASTER or "
            "redis+cluster://HOST:PORT,HOST:PORT. Write rediss for TLS, and USER@ before the hosts for an ACL user.",
            metavar="URL",
        ),
    ],
    redis_password: Annotated[
        str | None,
        flag("--redis-password", "Instead of one in the URL. Prefer the variable: other users can see flags."),
    ] = None,
    redis_ca_file: Annotated[
        Path | None, flag("--redis-ca-file", "Trust these PEM certificates for Redis, beside the system's.")
    ] = None,
    redis_cert_file: Annotated[Path | None, flag("--redis-cert-file", "A PEM client certificate for Redis.")] = None,
    redis_key_file: Annotated[
        Path | None, flag("--redis-key-file", "The client certificate's key, unless it is in the same file.")
    ] = None,
    redis_sentinel_user: Annotated[
        str | None, flag("--redis-sentinel-user", "The ACL user on the sentinels, if they ask for one.")
    ] = None,
    redis_sentinel_password: Annotated[
        str | None, flag("--redis-sentinel-password", "The sentinels' password, if they ask for one.")
    ] = None,
    redis_replicas: Annotated[
        int | None,
        flag(
            "--redis-replicas",
            "With a plain URL, how many replicas must have a write before it is confirmed. "
            "By default, the most that were seen since the start.",
            min=0,
        ),
    ] = None,
    host: Host = LOOPBACK,
    port: Port = STORE_PORT,
    admin_port: AdminPort = None,
    root_key_file: RootKeyFile = None,
    no_filters: Annotated[
        bool, flag("--no-filters", "Build no Bloom filters: less memory here, more work for Redis, the same results.")
    ] = False,
    log_level: LogLevel = "info",
) -> None:
    """Keep key records and message queues in Redis, for gateways and sinks."""
    from semel.running import run_until_signal
    from semel_core.server import Listen
    from semel_store.backend import RedisOptions
    from semel_store.main import run

    options = RedisOptions(
        ca_file=redis_ca_file,
        cert_file=redis_cert_file,
        key_file=redis_key_file,
        sentinel_user=redis_sentinel_user,
        sentinel_password=redis_sentinel_password,
        replicas=redis_replicas,
    )
    listen = Listen(host, port, admin_port)
    run_until_signal(
        lambda stop: run(
            redis_url=redis,
            redis_password=redis_password,
            redis_options=options,
            listen=listen,
            root_key_file=root_key_file,
            filters=not no_filters,
            stop=stop,
        ),
        log_level,
    )


@app.command()
def gateway(
    config: Annotated[Path, flag("--config", "One policy's folder from `semel render`: DIR/policies/NAMESPACE/NAME.")],
    store: StoreUrl,
    upstream: Annotated[str, flag("--upstream", "The app's URL.", metavar="URL")],
    upstream_host: Annotated[
        str | None, flag("--upstream-host", "Replaces the host in --upstream. An IPv6 address needs no brackets here.")
    ] = None,
    host: Host = LOOPBACK,
    port: Port = GATEWAY_PORT,
    admin_port: AdminPort = None,
    store_token_file: Annotated[Path | None, flag("--store-token-file", "A file with this policy's token.")] = None,
    store_token: Annotated[
        str | None, flag("--store-token", "This policy's token. Prefer the variable: other users can see flags.")
    ] = None,
    log_level: LogLevel = "info",
) -> None:
    """Stand in front of an app, and run each idempotency key once."""
    from semel.running import run_until_signal
    from semel_core.server import Listen
    from semel_gateway.main import run

    run_until_signal(
        lambda stop: run(
            config_dir=config,
            store_url=store,
            store_token_file=store_token_file,
            store_token=store_token,
            upstream_url=upstream,
            upstream_host=upstream_host,
            listen=Listen(host, port, admin_port),
            stop=stop,
        ),
        log_level,
    )


@app.command()
def sink(
    config: Annotated[Path, flag("--config", "The sinks' folder from `semel render`: DIR/sinks.")],
    store: StoreUrl,
    host: Host = LOOPBACK,
    port: Port = SINK_PORT,
    admin_port: AdminPort = None,
    root_key_file: RootKeyFile = None,
    deny_private_addresses: Annotated[
        bool, flag("--deny-private-addresses", "Refuse to deliver to private address ranges.")
    ] = False,
    log_level: LogLevel = "info",
) -> None:
    """Accept messages for every HttpSink, and deliver each at least once."""
    from semel.running import run_until_signal
    from semel_core.server import Listen
    from semel_sink.main import run

    run_until_signal(
        lambda stop: run(
            config_dir=config,
            store_url=store,
            listen=Listen(host, port, admin_port),
            root_key_file=root_key_file,
            deny_private_addresses=deny_private_addresses,
            stop=stop,
        ),
        log_level,
    )


@app.command()
def operator(
    namespace: Annotated[str, flag("--namespace", "The namespace that Semel is installed in.")],
    store: StoreUrl,
    sink: Annotated[str, flag("--sink", "The sink service's URL.", metavar="URL")],
    root_key_secret: Annotated[
        str | None, flag("--root-key-secret", "An existing Secret with the root key. Without it, one is made.")
    ] = None,
    webhook_secret: Annotated[
        str | None, flag("--webhook-secret", "An existing Secret with the injector's certificate. Likewise.")
    ] = None,
    make_redis_password: Annotated[bool, flag("--make-redis-password", "Make the bundled Redis's password.")] = False,
    host: Host = LOOPBACK,
    admin_port: AdminPort = None,
    log_level: LogLevel = "info",
) -> None:
    """Turn a cluster's IdempotencyPolicies and HttpSinks into config, tokens and status."""
    from semel.running import run_until_signal
    from semel_operator.main import run

    run_until_signal(
        lambda stop: run(
            namespace=namespace,
            store_url=store,
            sink_url=sink,
            root_key_secret=root_key_secret,
            webhook_secret=webhook_secret,
            make_redis_password=make_redis_password,
            host=host,
            admin_port=admin_port,
            stop=stop,
        ),
        log_level,
    )


@app.command()
def injector(
    image: Annotated[str, flag("--image", "The gateway's image.")],
    store: StoreUrl,
    tls_dir: Annotated[
        Path, flag("--tls-dir", "A folder with tls.crt and tls.key, which are followed as they change.")
    ],
    sidecar: Annotated[
        str,
        flag("--sidecar", "The gateway's resources, imagePullPolicy, imagePullSecrets and logLevel.", metavar="JSON"),
    ] = "{}",
    host: Host = LOOPBACK,
    port: Port = 8443,
    admin_port: AdminPort = None,
    log_level: LogLevel = "info",
) -> None:
    """Add a gateway to each pod that is labelled semel.dev/policy."""
    from semel.running import run_until_signal
    from semel_core.server import Listen
    from semel_operator.webhook import run

    listen = Listen(host, port, admin_port)
    run_until_signal(
        lambda stop: run(image=image, store_url=store, tls_dir=tls_dir, sidecar=sidecar, listen=listen, stop=stop),
        log_level,
    )
