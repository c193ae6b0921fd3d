# Run with: promtool test rules rules_test.yml
rule_files:
  - rules.yml
evaluation_interval: 1m

tests:
  - name: A path that loses most of its rate is named until it recovers
    interval: 15m
    input_series:
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="b"}', values: 1e6x19 4e5x9 1e6x3}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="b", target="a"}', values: 1e6x19 6e5x13}
    alert_rule_test:
      - {eval_time: 6h30m, alertname: SpeedtestPathSlow, exp_alerts: []}
      - eval_time: 7h
        alertname: SpeedtestPathSlow
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: warning}
            exp_annotations: {summary: The best recent rate from a to b is only 3.2Mbit/s.}
      - {eval_time: 7h31m, alertname: SpeedtestPathSlow, exp_alerts: []}

  - name: Five overlaps in a row do not make a path slow
    interval: 15m
    input_series:
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="b"}', values: 1e6x19 2e5x4 1e6 2e5x4 1e6}
    alert_rule_test:
      - {eval_time: 6h14m, alertname: SpeedtestPathSlow, exp_alerts: []}
      - {eval_time: 7h, alertname: SpeedtestPathSlow, exp_alerts: []}
      - {eval_time: 7h44m, alertname: SpeedtestPathSlow, exp_alerts: []}

  - name: A path that was never good is named, and no other path of its hosts
    interval: 15m
    input_series:
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="b"}', values: 1e5x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="c"}', values: 1e6x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="c", target="b"}', values: 1e6x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="b", target="a"}', values: 1e6x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="c", target="a"}', values: 1e6x9}
    alert_rule_test:
      - {eval_time: 1h, alertname: SpeedtestPathSlow, exp_alerts: []}
      - eval_time: 1h10m
        alertname: SpeedtestPathSlow
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: warning}
            exp_annotations: {summary: The best recent rate from a to b is only 800kbit/s.}

  - name: A host on a slower link than the rest is no fault
    interval: 15m
    input_series:
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="b"}', values: 1e6x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="b", target="a"}', values: 1e6x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="far"}', values: 1e5x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="b", target="far"}', values: 9e4x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="far", target="a"}', values: 1e5x9}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="far", target="b"}', values: 9e4x9}
    alert_rule_test:
      - {eval_time: 2h, alertname: SpeedtestPathSlow, exp_alerts: []}

  - name: Steady loss is named, and the loss that rate tests cause is not
    interval: 30s
    input_series:
      - {series: 'speedtest_rtt_loss_ratio{job="speedtest_mesh_ping", source="a", target="b"}', values: 0x19 0.03x39}
      - {series: 'speedtest_rtt_loss_ratio{job="speedtest_mesh_ping", source="a", target="c"}', values: 0x6 0.4x12 0x6 0.4x12 0x6 0.4x12}
      - {series: 'speedtest_rtt_loss_ratio{job="speedtest_mesh_ping", source="a", target="new"}', values: _x45 0.4x13}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="b"}', values: 1x59}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="c"}', values: 1x59}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="new"}', values: _x45 1x13}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpeedtestPathLossy, exp_alerts: []}
      - eval_time: 29m
        alertname: SpeedtestPathLossy
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: warning}
            exp_annotations: {summary: Most pings between a and b lose 3% or more.}

  - name: A path so lossy that most pings fail is named too
    interval: 30s
    input_series:
      - {series: 'speedtest_rtt_loss_ratio{job="speedtest_mesh_ping", source="a", target="b"}', values: 0.8 _x3 0.8 _x3 0.8 _x3 0.8 _x3 0.8 _x3 0.8 _x3 0.8 _x3 0.8 _x3}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="b"}', values: 1 0x2 1 0x2 1 0x2 1 0x2 1 0x2 1 0x2 1 0x2 1 0x2}
    alert_rule_test:
      - eval_time: 14m
        alertname: SpeedtestPathLossy
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: warning}
            exp_annotations: {summary: Most pings between a and b lose 80% or more.}

  - name: A path is down only when no ping is answered
    interval: 30s
    input_series:
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="b"}', values: 1x9 0x19}
      - {series: 'speedtest_failure{job="speedtest_mesh_ping", source="a", target="b", reason="timeout"}', values: _x10 1x19}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="c"}', values: 0x4 1 0x4 1 0x4 1 0x4 1}
      - {series: 'speedtest_failure{job="speedtest_mesh_ping", source="a", target="c", reason="no_data"}', values: 1x4 _ 1x4 _ 1x4 _ 1x4}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="d"}', values: 0x29}
      - {series: 'speedtest_failure{job="speedtest_mesh_ping", source="a", target="d", reason="busy"}', values: 1x29}
    alert_rule_test:
      - {eval_time: 6m, alertname: SpeedtestPathDown, exp_alerts: []}
      - eval_time: 9m
        alertname: SpeedtestPathDown
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: critical}
            exp_annotations: {summary: No ping from a to b is answered.}

  - name: A path whose rate tests fail is untested, unless it is down
    interval: 15m
    input_series:
      - {series: 'speedtest_failure{job="speedtest_mesh_rate", source="a", target="b", reason="busy"}', values: 1x9}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="b"}', values: 1x9}
      - {series: 'speedtest_failure{job="speedtest_mesh_rate", source="a", target="c", reason="timeout"}', values: 1x9}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="c"}', values: 0x9}
      - {series: 'speedtest_failure{job="speedtest_mesh_rate", source="a", target="d", reason="busy"}', values: _ _ _ 1 _ _ _ 1}
      - {series: 'speedtest_bytes_per_second{job="speedtest_mesh_rate", source="a", target="d"}', values: 1e6x2 _ 1e6x2 _ 1e6}
      - {series: 'probe_success{job="speedtest_mesh_ping", source="a", target="d"}', values: 1x9}
    alert_rule_test:
      - eval_time: 2h
        alertname: SpeedtestPathUntested
        exp_alerts:
          - exp_labels: {source: a, target: b, severity: warning}
            exp_annotations: {summary: "Rate tests from a to b keep failing, though pings are answered."}

  - name: An exporter that does not answer is named once
    interval: 15m
    input_series:
      - {series: 'up{job="speedtest_mesh_rate", source="a", target="b"}', values: 0x9}
      - {series: 'up{job="speedtest_mesh_rate", source="a", target="c"}', values: 0x9}
      - {series: 'up{job="speedtest_mesh_rate", source="b", target="a"}', values: 1 0 1 1 1 0 1}
    alert_rule_test:
      - eval_time: 1h29m
        alertname: SpeedtestScrapeFailing
        exp_alerts:
          - exp_labels: {source: a, job: speedtest_mesh_rate, severity: warning}
            exp_annotations: {summary: "The exporter on a is down, or lacks a module or a target that speedtest_mesh_rate asks for."}
