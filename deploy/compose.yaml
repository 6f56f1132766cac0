# export SETFLEET_TOKEN=$(openssl rand -hex 32) GRAFANA_PASSWORD=...
# docker compose --file deploy/compose.yaml up
#
# Only the console (8765) and Grafana (3000) are published, and only on this machine's loopback.
name: setfleet

x-setfleet: &setfleet
  build: {context: .., dockerfile: deploy/Dockerfile}
  image: setfleet
  pull_policy: build
  environment:
    SETFLEET_TOKEN: ${SETFLEET_TOKEN:?set it to a secret of at least 16 characters}

services:
  trainer:
    <<: *setfleet
    command:
      - sh
      - -c
      - >-
        exec setfleet train ${TASK:-can} --out shift $$(test -f shift/config.toml && echo --resume)
        --realtime --port 8765 --set gateway.host=0.0.0.0 --set gateway.insecure=true
        --metrics-port 9464 --set metrics_host=0.0.0.0
    init: true
    hostname: localhost # for the console's link, which it prints
    shm_size: 11gb # with less, Ray may put its object store on disk
    stop_grace_period: 30s
    ports: ["127.0.0.1:8765:8765"]
    volumes: ["runs:/runs"]
    networks: [published, monitoring]

  configure:
    <<: *setfleet
    command: >-
      setfleet dashboards export --out /monitoring --target trainer:9464
      --prometheus-url http://prometheus:9090
    volumes: ["monitoring:/monitoring"]
    network_mode: none

  prometheus:
    image: prom/prometheus:v2.53.0
    command: ["--config.file=/monitoring/prometheus.yml", "--storage.tsdb.path=/prometheus"]
    depends_on:
      configure: {condition: service_completed_successfully}
    volumes: ["monitoring:/monitoring:ro", "prometheus:/prometheus"]
    networks: [monitoring]

  grafana:
    image: grafana/grafana:11.2.0
    depends_on:
      configure: {condition: service_completed_successfully}
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to the password for Grafana's admin}
      GF_PATHS_PROVISIONING: /monitoring/provisioning
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_FEEDBACK_LINKS_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["monitoring:/monitoring:ro", "grafana:/var/lib/grafana"]
    networks: [published, monitoring]

networks:
  published:
  monitoring: {internal: true}

volumes:
  runs:
  monitoring:
  prometheus:
  grafana:
