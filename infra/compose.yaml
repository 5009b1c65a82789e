# A team's services on one machine. docs/cluster.md says how to make the .env that it needs.
name: soyops

x-s3-key: &s3-key
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in .env}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in .env}
x-storage: &storage
  <<: *s3-key
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  SOYOPS_STORAGE: s3://soyops/team
x-usual: &usual
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    <<: *usual
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow], interval: 5s, retries: 20}

  s3:
    <<: *usual
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, /start.sh, /data, -s3.ip.bind=0.0.0.0]
    environment: *s3-key
    volumes: ["s3:/data", "./seaweedfs/start.sh:/start.sh:ro"]
    ports: ["${ADDRESS:-127.0.0.1}:8333:8333"]
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"], interval: 5s, retries: 20}

  mlflow:
    <<: *usual
    build: {context: .., dockerfile: infra/Dockerfile, target: mlflow}
    environment:
      <<: *storage
      PGHOST: postgres
      PGUSER: mlflow
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in .env}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000,${HOST_NAME:-localhost}:5000
    ports: ["${ADDRESS:-127.0.0.1}:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      retries: 20

  soyops:
    <<: *usual
    build: {context: .., dockerfile: infra/Dockerfile, target: serving}
    working_dir: /workspace
    environment:
      <<: *storage
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?set it in .env}
      SOYOPS_API_KEY: ${SOYOPS_API_KEY:?set it in .env}
    volumes: ["soyops:/home/soyops", "${SETTINGS:-./kubernetes/soyops.yaml}:/workspace/soyops.yaml:ro"]
    ports: ["${ADDRESS:-127.0.0.1}:3000:3000"]
    stop_grace_period: 30s
    depends_on:
      mlflow: {condition: service_healthy}

  prometheus:
    <<: *usual
    image: prom/prometheus:v3.5.0
    volumes:
      - prometheus:/prometheus
      - ./prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    secrets: [soyops-key]

  grafana:
    <<: *usual
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - grafana:/var/lib/grafana
      - ./grafana/soyops.json:/dashboards/soyops.json:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/soyops.yml:ro
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/soyops.yml:ro
    ports: ["${ADDRESS:-127.0.0.1}:3001:3000"]

secrets:
  soyops-key: {environment: SOYOPS_API_KEY}

volumes: {postgres: {}, s3: {}, soyops: {}, prometheus: {}, grafana: {}}
