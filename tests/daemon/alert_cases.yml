rule_files: [../../configs/prometheus/rechain.rules.yml]
evaluation_interval: 5s

tests:
  - name: a member is down, but not one that is drained or whose switch is away
    interval: 5s
    input_series:
      - {series: 'rechain_member_admitted{function="ids", member="ids1"}', values: 1 0x10}
      - {series: 'rechain_member_admitted{function="ids", member="ids2"}', values: 0x11}
      - {series: 'rechain_member_admitted{function="fw", member="fw1"}', values: 0x11}
      - {series: 'rechain_member_drained{function="ids", member="ids2"}', values: 1x11}
      - {series: 'rechain_function_service{function="ids", service="serve"}', values: 1x11}
    alert_rule_test:
      - {eval_time: 10s, alertname: RechainMemberDown}
      - eval_time: 30s
        alertname: RechainMemberDown
        exp_alerts:
          - exp_labels: {severity: warning, function: ids, member: ids1}
            exp_annotations: {summary: "ids1 of ids is not admitted. See: rechain instances"}

  - name: a function is bypassed at once, and closed after more than an admission takes
    interval: 5s
    input_series:
      - {series: 'rechain_function_service{function="ids", service="bypass"}', values: 0 1 0 0}
      - {series: 'rechain_function_service{function="fw", service="block"}', values: 1 0 1 1}
    alert_rule_test:
      - eval_time: 5s
        alertname: RechainFunctionBypassed
        exp_alerts:
          - exp_labels: {severity: critical, function: ids, service: bypass}
            exp_annotations: {summary: "Traffic goes round ids uninspected. See: rechain status"}
      - {eval_time: 10s, alertname: RechainFunctionBypassed}
      - {eval_time: 5s, alertname: RechainFunctionClosed}
      - eval_time: 15s
        alertname: RechainFunctionClosed
        exp_alerts:
          - exp_labels: {severity: critical, function: fw, service: block}
            exp_annotations: {summary: "fw has no instance left, and its chains drop all traffic. See: rechain status"}

  - name: overload that lasts, and not the moment before a reorder
    interval: 5s
    input_series:
      - {series: 'rechain_member_overloaded{function="ids", member="ids1"}', values: 1 1 1 0 1 1 1 0 1 1 1 1 1}
      - {series: 'rechain_member_overloaded{function="fw", member="fw1"}', values: 0 0 0 1 0x8}
    alert_rule_test:
      - eval_time: 1m
        alertname: RechainMemberOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, function: ids, member: ids1}
            exp_annotations: {summary: "ids1 of ids is overloaded, and users lose packets. See: rechain why"}

  - name: shedding, also of a flood that pulses
    interval: 5s
    input_series:
      - {series: 'rechain_chain_shed_packets_per_second{chain="web"}', values: 9000 0 9000 0 9000 0 9000 0 9000 0x9}
    alert_rule_test:
      - eval_time: 40s
        alertname: RechainShedding
        exp_alerts:
          - exp_labels: {severity: info, chain: web}
            exp_annotations: {summary: "Chain web is shedding a flood. See: rechain classes"}
      - {eval_time: 80s, alertname: RechainShedding}

  - name: a switch is lost, and not one that is back within its retry
    interval: 5s
    input_series:
      - {series: 'rechain_switch_connected{switch="s1"}', values: 1 0x6}
      - {series: 'rechain_switch_connected{switch="s2"}', values: 1 1 1 1 0 0 1}
    alert_rule_test:
      - eval_time: 25s
        alertname: RechainSwitchLost
        exp_alerts:
          - exp_labels: {severity: critical, switch: s1}
            exp_annotations: {summary: "Switch s1 is not connected. It keeps its last rules, and nothing adapts or fails over"}
