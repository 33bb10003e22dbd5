# Prometheus alert rules for headgate. List this file under rule_files, and name the scrape job
# "headgate".
groups:
  - name: headgate
    rules:
      - alert: HeadgateDown
        expr: up{job="headgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."
          description: An attached filter goes on working, but gateways get no decisions.

      - alert: HeadgateDetached
        expr: headgate_edge_attached == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not filtered."
          description: "`headgate status` says why."

      - alert: HeadgateFlood
        expr: headgate_edge_floods > 0 or time() - headgate_edge_last_flood_timestamp_seconds < 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a flood of kind {{ $labels.kind }}, or has just had one."
          description: "`headgate floods` shows its port, its rate and what was done."

      - alert: HeadgateFloodDefenceDown
        expr: headgate_edge_flood_defences_down > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A flood defence cannot work on {{ $labels.instance }}."
          description: "`headgate floods` says why."

      - alert: HeadgateStoreDown
        expr: headgate_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis."
          description: Limits follow on_failure, and keys and bans cannot be changed.

      - alert: HeadgateTablePressure
        expr: headgate_edge_source_slots_in_use / headgate_edge_source_slots > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The edge on {{ $labels.instance }} tracks more sources than it is sized for."
          description: Raise edge.max_sources, or add a limit per host.

      - alert: HeadgateCounterPressure
        expr: rate(headgate_store_evictions_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forgets counters that are in use."
          description: Raise store.max_memory.

      # The floor keeps a quiet host quiet, and fires when there is no earlier hour to compare with.
      - alert: HeadgateDropSpike
        expr: >
          sum by (instance) (rate(headgate_edge_packets_total{verdict="drop"}[2m])) > 1000
          unless
          sum by (instance) (rate(headgate_edge_packets_total{verdict="drop"}[2m]))
          < 10 * sum by (instance) (rate(headgate_edge_packets_total{verdict="drop"}[1h] offset 10m))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops {{ $value | humanize }} packets a second."
          description: "`headgate top` shows whose."

      - alert: HeadgateAnomaly
        expr: headgate_anomalies > 0
        labels: {severity: warning}
        annotations:
          summary: "A key is far above its normal rate on {{ $labels.instance }}."
          description: "`headgate anomalies` names it."

      - alert: HeadgateStaleNetworkData
        expr: time() - headgate_network_data_timestamp_seconds > 60 * 86400
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} is over 60 days old."
          description: Replace the file; the daemon picks it up by itself.

      - alert: HeadgateChangeRefused
        expr: headgate_last_reload_refused == 1 or headgate_network_data_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused a changed file."
          description: "`headgate status` and the log say why."

      - alert: HeadgateEdgeStalled
        expr: headgate_loader_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New bans and files do not reach the edge of {{ $labels.instance }}."
          description: The privileged process does not answer; `headgate status` gives its pid.
