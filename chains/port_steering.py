"""Steer by input port alone. Nothing in a frame says where it has been, so the order may change only in an empty chain.

Frames carry a tag of rechain's only on the links between switches.
"""

from collections.abc import Iterator

from chains.labels import Tag
from chains.model import Port
from chains.rules import VLAN_PRESENT, Action, Actions, Priority, Purpose, Rule, Verb, owner_id, rule
from chains.steering import Course
from chains.transit import Delivery


class PortCourse(Course):
    def state_rules(self) -> Iterator[Rule]:
        order, pattern = self.chain_plan.order, {"vlan_vid": VLAN_PRESENT | self.arrival.id if self.arrival else 0}
        stops = self.direction.along(order)
        for at, name in enumerate(stops):
            branches, owner = (
                self._onward(Priority.HOP, pattern, stops[at + 1 :], order),
                owner_id(self.chain.name, name),
            )
            for instance in self.instances_here(name):
                trusted = instance.name in self.plan.pools[name].trusted
                for rank, match, actions in branches if trusted else [(Priority.HOP, pattern, ())]:
                    port = {"in_port": instance.exit(self.direction).id}
                    yield rule(Purpose.PORT_HOP, rank, {**match, **port}, actions, owner=owner)

    def _entering(self, actions: Actions) -> Actions:
        return actions

    def _leave(self) -> Actions:
        return self._visit(self.chain.exit(self.direction), Tag(0, 0))

    def _visit(self, port: Port, tag: Tag) -> Actions:
        if port.switch == self.switch:
            return (Action(Verb.OUTPUT, port.id),)
        actions = self._across(Delivery(port, self.chain_plan.labels.vlan_id(self.arrival), self.arrival is None))
        return actions if self.arrival or not actions else (Action(Verb.PUSH_TAG), *actions)
