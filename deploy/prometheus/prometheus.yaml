global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

# Compose answers a service's name with the address of each of its containers.
scrape_configs:
  - job_name: hopwise-orchestrator
    dns_sd_configs: [{ names: [orchestrator], type: A, port: 9464, refresh_interval: 10s }]
  - job_name: hopwise-worker
    dns_sd_configs: [{ names: [worker], type: A, port: 9464, refresh_interval: 10s }]
