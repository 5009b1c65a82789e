global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: soyops
    authorization: {credentials_file: /run/secrets/soyops-key}
    static_configs: [{targets: ["soyops:3000"]}]
