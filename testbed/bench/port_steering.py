"""The baselines' steering: by input port, rule by rule, with nothing in the packet to say which order it is on."""

import json
import re
import threading
from collections import Counter
from itertools import count

from chains.model import Order
from testbed.lab.network import Lab

PERIOD_S, THRESHOLD = 10.0, 300
SLOW_PERIODS, SLOW_THRESHOLD = 30, 100


def steer(lab: Lab, order: Order) -> None:
    config = lab.config()
    chain = config["chains"]["web"]
    members = [next(iter(config["functions"][name]["instances"].values())) for name in order]
    ports = [chain["outside"], *(member[side] for member in members for side in ("outside", "inside")), chain["inside"]]
    numbers = [port.partition(":")[2] for port in ports]
    hops = [hop for a, b in zip(numbers[::2], numbers[1::2], strict=True) for hop in ((a, b), (b, a))]
    lab.switch.ofctl("add-flows", "-", stdin="".join(f"in_port={a},actions=output:{b}\n" for a, b in hops))


class PublishedController:
    """The attack-aware controller that was published for this problem, as a baseline.

    Each alert adds to its function's counter. Every 10 s, if the highest counter has reached 300, the functions are
    sorted by counter and the counters reset. After 300 s with no such change the same is done with a threshold of 100,
    starting again from the default order. A kernel filter's alerts are its drops.
    """

    def __init__(self, lab: Lab, default: Order) -> None:
        self._lab, self._default = lab, default
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(self._alerts(),), daemon=True)

    def __enter__(self) -> None:
        steer(self._lab, self._default)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self, reset_at: Counter[str]) -> None:
        order, changed = self._default, 0
        for period in count(1):
            if self._stop.wait(PERIOD_S):
                return
            totals = self._alerts()
            counters = totals - reset_at
            highest = max(counters.values(), default=0)
            if highest < THRESHOLD:
                if period - changed < SLOW_PERIODS:
                    continue
                order = self._default
            if highest >= SLOW_THRESHOLD:
                order = tuple(sorted(order, key=lambda name: -counters[name]))
            reset_at, changed = totals, period
            steer(self._lab, order)

    def _alerts(self) -> Counter[str]:
        saved = "".join(self._lab.firewall.run(f"{tool}-save", "-c") for tool in ("iptables", "ip6tables"))
        dropped = re.findall(r"^:FORWARD DROP \[(\d+)|^\[(\d+).*-j DROP$", saved, re.MULTILINE)
        rules = (
            each["rule"]
            for each in json.loads(self._lab.ddos.run("nft", "-j", "-t", "list", "ruleset"))["nftables"]
            if "rule" in each
        )
        return Counter(
            firewall=sum(int(policy or rule) for policy, rule in dropped),
            ddos=sum(step["counter"]["packets"] for rule in rules for step in rule["expr"] if "counter" in step),
            ids=self._lab.count_alerts(),
        )
