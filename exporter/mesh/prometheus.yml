# Every host tests every other. Each runs "speedtest serve" and "speedtest exporter".
global:
  evaluation_interval: 1m

rule_files:
  - rules.yml

scrape_configs:
  - job_name: speedtest_mesh_ping
    metrics_path: /probe
    params:
      module: [ping]
    scrape_interval: 30s
    scrape_timeout: 20s

    # Put your hosts in the list, and give each a line of its own as a source.
    # Write names or addresses without ports.
    static_configs: &paths
      - labels: {source: edge1.example.net}
        targets: &hosts
          - edge1.example.net
          - edge2.example.net
          - edge3.example.net
          - edge4.example.net
          - edge5.example.net
      - {labels: {source: edge2.example.net}, targets: *hosts}
      - {labels: {source: edge3.example.net}, targets: *hosts}
      - {labels: {source: edge4.example.net}, targets: *hosts}
      - {labels: {source: edge5.example.net}, targets: *hosts}

    relabel_configs: &ask_the_source
      - {source_labels: [__address__], target_label: __param_target}
      - {source_labels: [__address__], target_label: target}
      # No host tests itself.
      - {source_labels: [source], target_label: target, action: dropequal}
      - {source_labels: [source], target_label: __address__, replacement: "${1}:9516"}

  # Uploads are enough, since each pair is tested from both ends.
  - job_name: speedtest_mesh_rate
    metrics_path: /probe
    params:
      module: [default]
      # Start each test at a random moment in the first half of the timeout.
      # The rules depend on this: without it, tests that overlap do so every time.
      spread: ["true"]
    scrape_interval: 15m
    scrape_timeout: 10m
    static_configs: *paths
    relabel_configs: *ask_the_source
