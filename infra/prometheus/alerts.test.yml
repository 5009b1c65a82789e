# promtool test rules alerts.test.yml. Each alert must fire for the instance `bad`, and never for `good`.
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: availability
    interval: 15s
    input_series:
      - {series: 'up{job="soyops", instance="bad"}', values: "1 0x60"}
      - {series: 'up{job="soyops", instance="good"}', values: "1x57 0 0 0"}
      - {series: 'soyops_registry_read_timestamp_seconds{instance="bad"}', values: "0+15x20 300x40"}
      - {series: 'soyops_registry_read_timestamp_seconds{instance="good"}', values: "0+15x60"}
      - {series: 'soyops_champion_unloadable{instance="bad"}', values: "0x20 1x40"}
      - {series: 'soyops_champion_unloadable{instance="good"}', values: "0x60"}
      - {series: 'soyops_captures_total{instance="bad", outcome="failed"}', values: "0x40 1x20"}
      - {series: 'soyops_captures_total{instance="good", outcome="dropped"}', values: "0+1x60"}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SoyOpsCaptureFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsDown", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsRegistryUnreadable", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsChampionUnloadable", instance="bad"}', value: 1}

  - name: traffic
    interval: 15s
    input_series:
      - {series: 'soyops_requests_total{instance="bad", status="200"}', values: "0+100x60"}
      - {series: 'soyops_requests_total{instance="bad", status="500"}', values: "0+2x60"}
      - {series: 'soyops_requests_total{instance="bad", status="429"}', values: "0+1x60"}
      - {series: 'soyops_requests_total{instance="good", status="200"}', values: "0+1000x60"}
      - {series: 'soyops_requests_total{instance="good", status="400"}', values: "0+100x60"}
      - {series: 'soyops_requests_total{instance="good", status="500"}', values: "0+1x60"}
      - {series: 'soyops_requests_total{instance="good", status="429"}', values: "0x55 50x5"}
      - {series: 'soyops_request_seconds_bucket{instance="bad", le="5"}', values: "0+90x60"}
      - {series: 'soyops_request_seconds_bucket{instance="bad", le="10"}', values: "0+100x60"}
      - {series: 'soyops_request_seconds_bucket{instance="bad", le="+Inf"}', values: "0+100x60"}
      - {series: 'soyops_request_seconds_bucket{instance="good", le="5"}', values: "0+995x60"}
      - {series: 'soyops_request_seconds_bucket{instance="good", le="10"}', values: "0+1000x60"}
      - {series: 'soyops_request_seconds_bucket{instance="good", le="+Inf"}', values: "0+1000x60"}
      - {series: 'soyops_photos_total{instance="bad", outcome="read"}', values: "0+70x60"}
      - {series: 'soyops_photos_total{instance="bad", outcome="refused"}', values: "0+30x60"}
      - {series: 'soyops_photos_total{instance="good", outcome="read"}', values: "0+90x60"}
      - {series: 'soyops_photos_total{instance="good", outcome="refused"}', values: "0+10x60"}
      - {series: 'soyops_warnings_total{instance="bad", kind="blurred"}', values: "0+5x60"}
      - {series: 'soyops_warnings_total{instance="bad", kind="dark"}', values: "0+5x60"}
      - {series: 'soyops_warnings_total{instance="good", kind="blurred"}', values: "0+5x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SoyOpsErrors", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsOverloaded", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsSlow", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsBadPhotos", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsDoubtfulCounts", instance="bad"}', value: 1}

  - name: drift
    interval: 15s
    input_series:
      - {series: 'soyops_drift{instance="bad", signal="brightness"}', values: "0.3x40 1.2x20"}
      - {series: 'soyops_drift{instance="good", signal="brightness"}', values: "0.9x60"}
      - {series: 'soyops_drift{instance="bad", signal="colour"}', values: "1.2x60"}
      - {series: 'soyops_field_drift{instance="bad", field="north", signal="colour"}', values: "1.2x60"}
      - {series: 'soyops_field_drift{instance="good", field="north", signal="colour"}', values: "0.9x60"}
      - {series: 'soyops_drift_watched{instance="bad"}', values: "0x60"}
      - {series: 'soyops_drift_watched{instance="good"}', values: "1x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SoyOpsDrift", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsFieldDrift", instance="bad"}', value: 1}
          - {labels: '{alertname="SoyOpsDriftNotWatched", instance="bad"}', value: 1}
