"""Start and stop the daemon. Every socket is bound before anything else happens, and stopping touches no rule."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import ExitStack, closing

import uvicorn

from orchestrator.api import create_api
from orchestrator.config import Config
from orchestrator.config.values import Address
from orchestrator.controller import Controller
from orchestrator.errors import RechainError
from orchestrator.openflow.app import RechainApp
from orchestrator.store import Store

log = logging.getLogger(__name__)

# The longest that the API's thread may keep the interpreter from the control loop. Python's default is five times this.
THREAD_SLICE_S = 0.001

# A tenth of a second of samples at the highest rate, as far as the kernel allows.
SFLOW_BUFFER_BYTES = 1 << 20


def run_daemon(config: Config) -> None:
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(config.state_dir, config.topology.function_of)))
        openflow = stack.enter_context(_listen("openflow", config.openflow.listen))
        api = stack.enter_context(_listen("api", config.api.listen))
        sflow = stack.enter_context(_listen("sflow", config.sflow.listen)) if config.sflow else None
        sys.setswitchinterval(THREAD_SLICE_S)
        asyncio.run(_serve(config, store, openflow, api, sflow))


def _listen(key: str, address: Address) -> socket.socket:
    family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
    try:
        if key == "sflow":
            listener = socket.socket(family, socket.SOCK_DGRAM)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SFLOW_BUFFER_BYTES)
            listener.bind((str(address.host), address.port))
            return listener
        listener = socket.create_server((str(address.host), address.port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise RechainError(f"cannot listen on {address}: {cause}; change {key}.listen in the config") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    return listener


async def _serve(
    config: Config, store: Store, openflow: socket.socket, api: socket.socket, sflow: socket.socket | None
) -> None:
    loop = asyncio.get_running_loop()
    controller = Controller(config.topology, store, config.sflow)
    if sflow and controller.collector:
        controller.collector.listen(sflow)
    web = _web_server(config, controller, store)
    for stop in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(stop, setattr, web, "should_exit", True)
    loop.add_signal_handler(signal.SIGHUP, log.warning, "SIGHUP is ignored; restart to load a new config")
    app = RechainApp(config.openflow.allow, controller.serve)
    # What was loaded so far lives for good. Leaving it out of collections keeps their pauses short.
    gc.collect()
    gc.freeze()
    listener = await loop.create_server(app.protocol, sock=openflow)
    log.info(
        "OpenFlow on %s, API on %s, token in %s", config.openflow.listen, config.api.listen, config.state_dir / "token"
    )
    try:
        await asyncio.to_thread(web.run, [api])
    finally:
        listener.close()
        await app.shut_down()
    log.info("stopped; the switches keep their rules")


def _web_server(config: Config, controller: Controller, store: Store) -> uvicorn.Server:
    tls = config.api.tls
    settings = uvicorn.Config(
        create_api(controller, asyncio.get_running_loop(), store.token, store.agent_tokens),
        ssl_certfile=config.directory / tls.certificate if tls else None,
        ssl_keyfile=config.directory / tls.key if tls else None,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    try:
        settings.load()
    except OSError as error:
        raise RechainError(f"cannot load the certificate and key under api.tls: {error}") from None
    return uvicorn.Server(settings)
