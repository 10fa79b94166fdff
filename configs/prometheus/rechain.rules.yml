groups:
  - name: rechain
    rules:
      - alert: RechainFunctionClosed
        expr: rechain_function_service{service="block"} == 1
        for: 5s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.function }} has no instance left, and its chains drop all traffic. See: rechain status"

      - alert: RechainFunctionBypassed
        expr: rechain_function_service{service="bypass"} == 1
        labels: {severity: critical}
        annotations:
          summary: "Traffic goes round {{ $labels.function }} uninspected. See: rechain status"

      - alert: RechainMemberDown
        expr: |
          rechain_member_admitted == 0
          unless rechain_member_drained == 1
          and on (instance, function) rechain_function_service
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.function }} is not admitted. See: rechain instances"

      - alert: RechainLinkDown
        expr: rechain_link_up == 0
        for: 15s
        labels: {severity: warning}
        annotations:
          summary: "The link {{ $labels.link }} is not verified, and carries nothing. See: rechain links"

      - alert: RechainMemberOverloaded
        expr: avg_over_time(rechain_member_overloaded[30s]) > 0.5
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.function }} is overloaded, and users lose packets. See: rechain why"

      - alert: RechainShedding
        expr: max_over_time(rechain_chain_shed_packets_per_second[15s]) > 0
        for: 30s
        labels: {severity: info}
        annotations:
          summary: "Chain {{ $labels.chain }} is shedding a flood. See: rechain classes"

      - alert: RechainSwitchLost
        expr: rechain_switch_connected == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "Switch {{ $labels.switch }} is not connected. It keeps its last rules, and nothing adapts or fails over"

      - alert: RechainDown
        expr: up{job="rechain"} == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "The daemon does not answer. The switches keep their last rules, and nothing adapts or fails over"

      - alert: RechainReloadRefused
        expr: rechain_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config on disk is not the one that runs, and a restart may fail. See: rechain status"

      - alert: RechainTroubled
        expr: rechain_problems > 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "The store or etcd has a problem. Steering goes on. See: rechain status"

      - alert: RechainDrift
        expr: increase(rechain_switch_drifted_rules_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Someone else has changed the rules of switch {{ $labels.switch }}, and they were put back"

      - alert: RechainAgentSilent
        expr: rechain_member_agent_up == 0 unless rechain_member_drained == 1
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "The agent of {{ $labels.member }} has stopped reporting"
