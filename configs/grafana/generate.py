"""Write the Grafana dashboards. Run this after changing it: python configs/grafana/generate.py"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as choices
from grafana_foundation_sdk.models import dashboard as models

FOLDER = Path(__file__).with_name("dashboards")
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")

DAEMON = 'instance=~"$daemon"'
CHAIN = f'{DAEMON}, chain=~"$chain"'
FUNCTION = f'{DAEMON}, function=~"$function"'
RATE = "[$__rate_interval]"


def _filled(panel, title, description, queries, width, height):
    panel.title(title).description(description).datasource(SOURCE).span(width).height(height)
    for name, (legend, query) in zip("ABCDEF", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).datasource(SOURCE).expr(query).legend_format(legend))
    return panel


def graph(title, description, unit, queries, width=12):
    legend = common.VizLegendOptions().show_legend(True).placement(choices.LegendPlacement.BOTTOM)
    panel = (
        timeseries.Panel()
        .unit(unit)
        .min(0)
        .fill_opacity(10)
        .legend(legend.display_mode(choices.LegendDisplayMode.LIST))
    )
    return _filled(panel, title, description, queries, width, 8)


def _named(panel, names):
    """`names` gives each value its text and colour."""
    results = {
        str(value): models.ValueMappingResult(text=text, color=colour) for value, (text, colour) in names.items()
    }
    return panel.mappings([models.ValueMap(options=results)])


def timeline(title, description, names, queries, width=24):
    panel = statetimeline.Panel().merge_values(True).legend(common.VizLegendOptions().show_legend(False))
    # Coloured by thresholds, as is the default, it would show their ranges in place of the values.
    panel.color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.FIXED).fixed_color("gray"))
    return _filled(_named(panel, names), title, description, queries, width, 7)


def figure(title, description, query, unit="short", good_below=None):
    steps = [
        models.Threshold(color="green"),
        *([models.Threshold(value=good_below, color="red")] if good_below else []),
    ]
    panel = stat.Panel().unit(unit).reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    panel.thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    return _filled(panel, title, description, {"": query}, 6, 4)


def by_function(metric):
    return {"{{function}}": f"sum by (function) (rechain_member_{metric}{{{FUNCTION}}})"}


def by_member(metric, prefix="member"):
    return {"{{member}}": f"rechain_{prefix}_{metric}{{{FUNCTION}}}"}


def delays(part):
    return f"rate(rechain_detection_delay_seconds_{part}{{{FUNCTION}}}{RATE})"


PLACES = dict(enumerate([("first", "orange"), ("second", "blue"), ("third", "purple"), ("fourth", "green")], 1))
STATES = {0: ("failed", "red"), 1: ("admitted", "green"), **dict.fromkeys((2, 3), ("drained", "blue"))}

OVERVIEW = [
    figure(
        "Chains not ready",
        "`rechain status` gives the cause.",
        f"sum(1 - rechain_chain_ready{{{CHAIN}}})",
        good_below=1,
    ),
    figure(
        "Functions bypassed",
        "Traffic goes round them uninspected.",
        f'sum(rechain_function_service{{{FUNCTION}, service="bypass"}})',
        good_below=1,
    ),
    figure(
        "Members overloaded", "Users lose packets there.", f"sum(rechain_member_overloaded{{{FUNCTION}}})", good_below=1
    ),
    figure("Shed", "Floods that meters hold back.", f"sum(rechain_chain_shed_packets_per_second{{{CHAIN}}})", "pps"),
    timeline(
        "Order",
        "Each function's place, from the outside in.",
        PLACES,
        {"{{chain}} {{function}}": f"rechain_function_position{{{CHAIN}}}"},
    ),
    graph("Load", "Offered to each function, both ways.", "pps", by_function("offered_packets_per_second")),
    graph(
        "Utilisation",
        "Of the busiest instance, once its capacity has been learned.",
        "percentunit",
        {"{{function}}": f"max by (function) (rechain_member_utilisation_ratio{{{FUNCTION}}})"},
    ),
    graph("Dropped by verdict", "The function's rules at work.", "pps", by_function("verdict_drops_per_second")),
    graph("Lost to overload", "Users' packets among them.", "pps", by_function("overload_drops_per_second")),
]

ATTACKS = [
    graph(
        "Floods by function",
        "Classes, by the function that they meet first.",
        "pps",
        {"{{function}}": f"sum by (function) (rechain_class_packets_per_second{{{CHAIN}}})"},
    ),
    graph(
        "Floods by protocol",
        "`rechain classes` has each signature.",
        "pps",
        {"{{protocol}}": f"sum by (protocol) (rechain_class_packets_per_second{{{CHAIN}}})"},
    ),
    graph(
        "Signatures", "Classes with an order of their own.", "short", {"{{chain}}": f"rechain_chain_classes{{{CHAIN}}}"}
    ),
    graph(
        "Shed",
        "Dropped by meters, for each function's sake.",
        "pps",
        {"{{function}}": f"sum by (function) (rechain_class_shed_packets_per_second{{{CHAIN}}})"},
    ),
    graph(
        "IDS alerts",
        "From agents. One alert may stand for a whole flow.",
        "cps",
        by_member("alerts_per_second", "agent"),
        8,
    ),
    graph("Blocks", "In force at the switch.", "short", {"by {{origin}}": f"rechain_blocks{{{DAEMON}}}"}, 8),
    graph(
        "Dropped by the switch",
        "Before any member saw them.",
        "pps",
        {"{{cause}}": f"sum by (cause) (rate(rechain_switch_dropped_frames_total{{{DAEMON}}}{RATE}))"},
        8,
    ),
]

MEMBERS = [
    timeline(
        "State",
        "Whether probes have proved each instance.",
        STATES,
        {"{{member}}": f"rechain_member_admitted{{{FUNCTION}}} + 2 * rechain_member_drained{{{FUNCTION}}}"},
    ),
    graph(
        "Load and capacity",
        "Capacity is learned under overload.",
        "pps",
        by_member("offered_packets_per_second")
        | {"{{member}} capacity": f"rechain_member_capacity_packets_per_second{{{FUNCTION}}}"},
    ),
    graph("Share", "Of its function's traffic.", "percentunit", by_member("share_ratio")),
    graph("Delay", "Of heartbeats, which queue with the traffic.", "s", by_member("delay_seconds")),
    graph(
        "Detection delay",
        "From agents: from a packet's capture to its alert.",
        "s",
        {
            "{{member}} mean": f"{delays('sum')} / {delays('count')}",
            "{{member}} 99th percentile": f"histogram_quantile(0.99, {delays('bucket')})",
        },
    ),
    graph("Parked", "Instances that the load does not need.", "short", by_function("parked"), 6),
    graph("Bulk lane", "Connections that have migrated.", "short", by_function("migrated_connections"), 6),
    graph("Lost to overload", "By the switch's counters.", "pps", by_member("overload_drops_per_second")),
    graph(
        "CPU",
        "From agents: the thread, quota or core that would run out first.",
        "percentunit",
        by_member("busy_ratio", "agent"),
        8,
    ),
    graph("Memory", "From agents: of the host.", "percentunit", by_member("memory_ratio", "agent"), 8),
    graph("NIC drops", "From agents.", "pps", by_member("nic_drops_per_second", "agent"), 8),
]

CONTROLLER = [
    figure(
        "Switches lost", "They keep their last rules.", f"sum(1 - rechain_switch_connected{{{DAEMON}}})", good_below=1
    ),
    figure(
        "Reload refused",
        "The file is not what runs.",
        f"sum(1 - rechain_last_reload_successful{{{DAEMON}}})",
        good_below=1,
    ),
    figure(
        "Records lost",
        "Decisions that the disk did not take.",
        f"sum(rechain_lost_records_total{{{DAEMON}}})",
        good_below=1,
    ),
    figure("Up for", "Since the daemon started.", f"time() - max(rechain_process_start_time_seconds{{{DAEMON}}})", "s"),
    graph(
        "Loop lag", "The control loop's worst delay in 15 s.", "s", {"lag": f"rechain_loop_lag_seconds{{{DAEMON}}}"}, 8
    ),
    graph(
        "CPU", "Of one core.", "percentunit", {"cpu": f"rate(rechain_process_cpu_seconds_total{{{DAEMON}}}{RATE})"}, 8
    ),
    graph("Memory", "Resident.", "bytes", {"memory": f"rechain_process_resident_memory_bytes{{{DAEMON}}}"}, 8),
    graph(
        "Rules",
        "Held in each switch, and changed each second.",
        "short",
        {
            "{{switch}}": f"rechain_switch_rules{{{DAEMON}}}",
            "{{switch}} changed": f"rate(rechain_switch_rule_changes_total{{{DAEMON}}}{RATE})",
        },
        8,
    ),
    graph(
        "sFlow",
        "Samples taken in, and datagrams that were not.",
        "cps",
        {
            name: f"rate(rechain_sflow_{metric}_total{{{DAEMON}}}{RATE})"
            for name, metric in (
                ("samples", "samples"),
                ("malformed", "malformed_datagrams"),
                ("refused", "refused_datagrams"),
            )
        },
        8,
    ),
    graph(
        "Decisions",
        "`rechain why` tells each.",
        "cps",
        {"{{cause}}": f"sum by (cause) (rate(rechain_decisions_total{{{CHAIN}}}{RATE}))"},
        8,
    ),
]

DASHBOARDS = {"overview": OVERVIEW, "attacks": ATTACKS, "members": MEMBERS, "controller": CONTROLLER}


def variable(name, query):
    every = models.VariableOption(text="All", value="$__all")
    chosen = dashboard.QueryVariable(name).label(name.title()).datasource(SOURCE).query(f"label_values({query})")
    return (
        chosen.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".+")
        .current(every)
    )


def render(name):
    decisions = dashboard.AnnotationQuery().name("Decisions").datasource(SOURCE).icon_color("orange").enable(True)
    board = (
        dashboard.Dashboard(f"rechain: {name}")
        .uid(f"rechain-{name}")
        .tags(["rechain"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("rechain")
            .type(models.DashboardLinkType.DASHBOARDS)
            .tags(["rechain"])
            .keep_time(True)
            .include_vars(True)
        )
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("daemon", "rechain_build_info, instance"))
        .with_variable(variable("chain", f"rechain_chain_ready{{{DAEMON}}}, chain"))
        .with_variable(variable("function", f"rechain_function_position{{{CHAIN}}}, function"))
        .annotation(decisions.expr(f"sum by (chain, cause) (increase(rechain_decisions_total{{{CHAIN}}}{RATE})) > 0"))
    )
    for number, panel in enumerate(DASHBOARDS[name], 1):
        board.with_panel(panel.id(number))
    document = json.loads(JSONEncoder().encode(board.build()))
    # Prometheus's own settings for an annotation, which the library's model leaves out.
    document["annotations"]["list"][0] |= {"titleFormat": "{{cause}}", "tagKeys": "chain,cause", "step": "2s"}
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    for each in DASHBOARDS:
        (FOLDER / f"{each}.json").write_text(render(each))
