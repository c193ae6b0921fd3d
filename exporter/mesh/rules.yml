# Alerts for the mesh in prometheus.yml. Tests that overlap can only make a path look
# worse than it is, so each rule judges a path by its better readings.
#
# A range of 90m holds six rate tests, one of 10m twenty pings, and one of 3m six.
# If you change a scrape interval, change its ranges in proportion.
groups:
  - name: speedtest_mesh
    rules:
      # The best recent rate. The latest test may still be waiting to start, so four
      # results are enough. With fewer, the rate is unknown.
      - record: path:speedtest_bytes_per_second:best
        expr: |
          max by (source, target) (
            max_over_time(speedtest_bytes_per_second{job="speedtest_mesh_rate"}[90m])
              and count_over_time(speedtest_bytes_per_second{job="speedtest_mesh_rate"}[90m]) >= 4
          )

      - record: path:speedtest_bytes_per_second:usual
        expr: max by (source, target) (quantile_over_time(0.5, speedtest_bytes_per_second{job="speedtest_mesh_rate"}[7d]))

      # The second slowest path from each host, and to each host.
      - record: source:speedtest_bytes_per_second:second_slowest
        expr: min by (source) (path:speedtest_bytes_per_second:best unless bottomk by (source) (1, path:speedtest_bytes_per_second:best))
      - record: target:speedtest_bytes_per_second:second_slowest
        expr: min by (target) (path:speedtest_bytes_per_second:best unless bottomk by (target) (1, path:speedtest_bytes_per_second:best))

      # Three pings in four were at least this bad. On a very lossy path, many fail outright.
      - record: path:speedtest_rtt_loss_ratio:p25
        expr: |
          max by (source, target) (
            quantile_over_time(0.25, speedtest_rtt_loss_ratio{job="speedtest_mesh_ping"}[10m])
              and count_over_time(speedtest_rtt_loss_ratio{job="speedtest_mesh_ping"}[10m]) >= 4
              and on (source, target) count_over_time(probe_success{job="speedtest_mesh_ping"}[10m]) >= 12
          )

      # A path is slow if it has lost half of its usual rate, or if it has under half
      # the rate of every other path from its source and to its target. The second
      # test finds a path that was never good.
      - alert: SpeedtestPathSlow
        expr: |
          8 * (
            path:speedtest_bytes_per_second:best < path:speedtest_bytes_per_second:usual / 2
            or (
              path:speedtest_bytes_per_second:best < on (source) group_left () source:speedtest_bytes_per_second:second_slowest / 2
              and path:speedtest_bytes_per_second:best < on (target) group_left () target:speedtest_bytes_per_second:second_slowest / 2
            )
          )
        # Until every path has its fourth result, the slowest may only be the first to have one.
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The best recent rate from {{ $labels.source }} to {{ $labels.target }} is only {{ humanize $value }}bit/s."

      - alert: SpeedtestPathLossy
        expr: path:speedtest_rtt_loss_ratio:p25 >= 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Most pings between {{ $labels.source }} and {{ $labels.target }} lose {{ humanizePercentage $value }} or more."

      # A busy server has answered, and the other two reasons mean that nothing was sent.
      - alert: SpeedtestPathDown
        expr: |
          sum by (source, target) (count_over_time(speedtest_failure{job="speedtest_mesh_ping", reason!~"busy|too_long|no_turn"}[3m])) >= 4
            unless max by (source, target) (max_over_time(probe_success{job="speedtest_mesh_ping"}[3m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "No ping from {{ $labels.source }} to {{ $labels.target }} is answered."

      # The rest say that the mesh cannot see.
      - alert: SpeedtestPathUntested
        expr: |
          sum by (source, target) (count_over_time(speedtest_failure{job="speedtest_mesh_rate"}[90m])) >= 3
            unless path:speedtest_bytes_per_second:best
            and on (source, target) avg_over_time(probe_success{job="speedtest_mesh_ping"}[90m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rate tests from {{ $labels.source }} to {{ $labels.target }} keep failing, though pings are answered."

      - alert: SpeedtestScrapeFailing
        expr: max by (source, job) (last_over_time(up{job=~"speedtest_mesh_(ping|rate)"}[90m]) == 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The exporter on {{ $labels.source }} is down, or lacks a module or a target that {{ $labels.job }} asks for."
