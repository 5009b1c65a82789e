global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: soyops
    static_configs:
      - targets: ["127.0.0.1:3000"]
    # Where the service has a key:
    # authorization: {credentials_file: /etc/prometheus/soyops.key}
