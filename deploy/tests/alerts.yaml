# For `promtool test rules`.
rule_files: [../prometheus/alerts.yaml]

tests:
  - name: a healthy system with a standby and one long task raises nothing
    interval: 1m
    input_series:
      - { series: 'hopwise_orchestrator_active{instance="a"}', values: 1x60 }
      - { series: 'hopwise_orchestrator_active{instance="b"}', values: 0x60 }
      - { series: 'hopwise_queue_backlog{instance="a",queue="web"}', values: 0x60 }
      - { series: 'hopwise_queue_oldest_task_age_seconds{instance="a",queue="web"}', values: 0+60x60 }
      - { series: 'hopwise_storage_used_bytes{instance="a"}', values: 75x60 }
      - { series: 'hopwise_storage_limit_bytes{instance="a"}', values: 0x60 }
      - { series: 'hopwise_dead_letters{instance="a"}', values: 0x60 }
      - { series: 'hopwise_dead_letters{instance="b"}', values: 3x60 }
      - { series: 'hopwise_runs_total{workflow="w",status="succeeded"}', values: 0+100x60 }
      - { series: 'hopwise_runs_total{workflow="w",status="failed"}', values: 0+1x60 }
      - { series: 'hopwise_retries_total{queue="web"}', values: 0+1x60 }
      - { series: 'hopwise_task_duration_seconds_count{queue="web"}', values: 0+100x60 }
      - { series: hopwise_cost_nano_usd_total, values: 0+100000000x60 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 1h, exp_samples: [] }

  - name: every fault raises its alert
    interval: 1m
    input_series:
      - { series: hopwise_orchestrator_active, values: 1x60 }
      - { series: 'hopwise_queue_backlog{queue="web"}', values: 5x60 }
      - { series: 'hopwise_queue_oldest_task_age_seconds{queue="web"}', values: 0+60x60 }
      - { series: hopwise_dead_letters, values: 2x60 }
      - { series: hopwise_storage_used_bytes, values: 75x60 }
      - { series: hopwise_storage_limit_bytes, values: 100x60 }
      - { series: 'hopwise_runs_total{workflow="w",status="succeeded"}', values: 0+100x60 }
      - { series: 'hopwise_runs_total{workflow="w",status="failed"}', values: 0+20x60 }
      - { series: 'hopwise_retries_total{queue="web"}', values: 0+30x60 }
      - { series: 'hopwise_task_duration_seconds_count{queue="web"}', values: 0+100x60 }
      - { series: hopwise_cost_nano_usd_total, values: 0+1000000000x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="HopwiseQueueStalled"}', value: 1 }
          - { labels: '{alertname="HopwiseStorageNearlyFull"}', value: 1 }
          - { labels: '{alertname="HopwiseDeadLetters"}', value: 1 }
          - { labels: '{alertname="HopwiseRunsFailing"}', value: 1 }
          - { labels: '{alertname="HopwiseManyRetries"}', value: 1 }
          - { labels: '{alertname="HopwiseHighSpend"}', value: 1 }

  - name: standbys alone are no orchestrator
    interval: 1m
    input_series:
      - { series: hopwise_orchestrator_active, values: 0x5 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="HopwiseNoOrchestrator"}', value: 1 }]
