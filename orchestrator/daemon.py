"""Start and stop the daemon. Every socket is bound before anything else happens, and stopping touches no rule."""

import asyncio
import gc
import logging
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing

import uvicorn
from starlette.types import ASGIApp

from orchestrator.api import create_api
from orchestrator.api.exchange import Control
from orchestrator.config import Config
from orchestrator.controller import Controller
from orchestrator.errors import RechainError
from orchestrator.history import History
from orchestrator.listening import BACKLOG, listen
from orchestrator.openflow.app import RechainApp
from orchestrator.openflow.trust import load_trust
from orchestrator.reloading import Reloader
from orchestrator.service import Supervisor
from orchestrator.store import Store

log = logging.getLogger(__name__)

# The longest that the API's thread may keep the interpreter from the control loop, which pays it after every system
# call. Python's default is 5 ms.
THREAD_SLICE_S = 0.0002

# Connections taken on between two turns of the control loop.
ACCEPTS_A_TURN = 8


def run_daemon(config: Config) -> None:
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store(config.state_dir)))
        history = stack.enter_context(closing(History(store.path, store.database.last_decision)))
        openflow = stack.enter_context(listen("openflow", config.openflow.listen))
        api = stack.enter_context(listen("api", config.api.listen))
        sflow = stack.enter_context(listen("sflow", config.sflow.listen)) if config.sflow else None
        sys.setswitchinterval(THREAD_SLICE_S)
        asyncio.run(_serve(config, store, history, openflow, api, sflow))


async def _serve(
    config: Config,
    store: Store,
    history: History,
    openflow: socket.socket,
    api: socket.socket,
    sflow: socket.socket | None,
) -> None:
    loop, supervisor = asyncio.get_running_loop(), Supervisor()
    controller = Controller(config, store, history)
    if sflow and controller.collector:
        controller.collector.listen(sflow)
    reloader = Reloader(controller)
    control = Control(controller, reloader, loop)
    web = _web_server(config, create_api(control))
    app = RechainApp(config.openflow.allow, controller.serve, load_trust(config))

    def rehearse(new: Config) -> Callable[[], None]:
        _load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), new)
        trust = load_trust(new)

        def take_over() -> None:
            app.admit(new.openflow.allow, trust)
            if web.config.ssl:
                _load_certificate(web.config.ssl, new)

        return take_over

    def stop() -> None:
        supervisor.tell("STOPPING=1")
        web.should_exit = control.stopping = True

    def reload() -> None:
        tasks.add(task := loop.create_task(reloader.on_signal()))
        task.add_done_callback(tasks.discard)

    reloader.rehearse = rehearse
    for number, handler in ((signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload)):
        loop.add_signal_handler(number, handler)
    # What was loaded so far lives for good. Leaving it out of collections keeps their pauses short.
    gc.collect()
    gc.freeze()
    gc.enable()
    listener = await loop.create_server(app.protocol, sock=openflow, backlog=ACCEPTS_A_TURN)
    openflow.listen(BACKLOG)  # asyncio has set it to the number above.
    tasks = {loop.create_task(controller.pulse(lambda: supervisor.alive(_readiness(controller))))}
    log.info(
        "OpenFlow on %s, API on %s, token in %s", config.openflow.listen, config.api.listen, config.state_dir / "token"
    )
    supervisor.tell("READY=1")
    try:
        await asyncio.to_thread(web.run, [api])
    finally:
        listener.close()
        controller.fabrics.stopping = True
        await app.shut_down()
        if controller.cluster:
            await controller.cluster.stop()
    log.info("stopped; the switches keep their rules")


def _readiness(controller: Controller) -> str:
    if controller.status.daemon.role == "standby":
        return "standing by"
    chains = controller.status.chains.values()
    return f"{sum(chain.ready for chain in chains)} of {len(chains)} chains ready"


def _load_certificate(context: ssl.SSLContext, config: Config) -> None:
    if tls := config.api.tls:
        try:
            context.load_cert_chain(config.directory / tls.certificate, config.directory / tls.key, password=b"")
        except OSError as error:
            raise RechainError(f"cannot load the certificate and key under api.tls: {error}") from None


def _web_server(config: Config, api: ASGIApp) -> uvicorn.Server:
    tls = config.api.tls
    _load_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), config)
    # An idle TLS client does not answer a close. uvicorn calls that an error, though it has cut no request short.
    logging.getLogger("uvicorn.error").addFilter(lambda record: record.args != (0,) or "shutdown" not in record.msg)
    settings = uvicorn.Config(
        api,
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
    settings.load()
    return uvicorn.Server(settings)
