"""Examine an Open vSwitch through its database, which shows what OpenFlow does not."""

import json
from collections.abc import Iterator
from typing import Any

from chains.model import Switch
from orchestrator.agent.source import output_of
from orchestrator.config import Config
from orchestrator.doctor.ports import examine_mtu, examine_offloads
from orchestrator.errors import RechainError
from orchestrator.report import Advice


def examine_switch(config: Config, switch: Switch, database: str | None) -> Iterator[Advice]:
    """Raises `RechainError` if the database cannot be read or does not hold the switch."""

    def table(name: str) -> dict[str, dict[str, Any]]:
        place = [f"--db={database}"] if database else []
        listing = json.loads(output_of("ovs-vsctl", *place, "--timeout=5", "--format=json", "list", name))
        rows = (dict(zip(listing["headings"], map(_values, row), strict=True)) for row in listing["data"])
        return {row["_uuid"][0]: row for row in rows}

    bridge = next((row for row in table("bridge").values() if row["datapath_id"] == [f"{switch.dpid:016x}"]), None)
    if bridge is None:
        raise RechainError(f"{database or 'the Open vSwitch here'} has no bridge with dpid {switch.dpid:#x}")
    (name,) = bridge["name"]
    if bridge["fail_mode"] != ["secure"]:
        yield Advice(
            problem="its fail mode is not secure: with no daemon it is a learning switch, and nothing is inspected",
            mend=f"ovs-vsctl set-fail-mode {name} secure",
        )
    if bridge["protocols"] and "OpenFlow13" not in bridge["protocols"]:
        yield Advice(problem="it does not speak OpenFlow 1.3", mend=f"ovs-vsctl add bridge {name} protocols OpenFlow13")
    if not bridge["controller"]:
        yield Advice(
            problem="it has no controller",
            mend=f"ovs-vsctl set-controller {name} {'ssl' if config.openflow.tls else 'tcp'}:{config.openflow.listen}",
        )
    if config.sflow and not bridge["sflow"]:
        yield Advice(
            problem="it sends no sFlow, so floods get signatures only where an agent reports them",
            mend=f"""ovs-vsctl -- --id=@s create sflow agent=127.0.0.1 'target="{config.sflow.listen}"' header=128 """
            f"sampling=64 polling=1 -- set bridge {name} sflow=@s",
        )

    ports, interfaces = table("port"), table("interface")
    own = [interfaces[each] for port in bridge["ports"] for each in ports[port]["interfaces"]]
    topology = config.topology
    for function in topology.used_functions:
        mtu = max(chain.mtu for chain in topology.chains_through(function.name))
        for port in (port for instance in function.instances for port in instance.ports if port.switch == switch.name):
            for row in (each for each in own if [port.id] in (each["name"], each["ofport"]) and each["mtu"]):
                (label,) = row["name"]
                yield from examine_mtu(label, row["mtu"][0], mtu, f"ovs-vsctl set interface {label} mtu_request=")
                if bridge["datapath_type"] == ["netdev"] and row["type"] in ([""], ["system"]) and not database:
                    yield from examine_offloads(label)


def _values(cell: Any) -> list[Any]:
    """Any column as a list, from the notation of RFC 7047."""
    if not isinstance(cell, list):
        return [cell]
    return [value for each in cell[1] for value in _values(each)] if cell[0] == "set" else [cell[1]]
