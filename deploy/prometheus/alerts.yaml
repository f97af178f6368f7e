groups:
  - name: hopwise
    rules:
      - alert: HopwiseNoOrchestrator
        expr: absent(hopwise_orchestrator_active == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No orchestrator is the leader, so no run advances. Check its logs and its connection to NATS.

      # An orchestrator that has become a standby still shows its last readings, hence the last line.
      - alert: HopwiseQueueStalled
        expr: |
          hopwise_queue_backlog > 0
          and hopwise_queue_oldest_task_age_seconds > 900
          and on (instance) hopwise_orchestrator_active == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Tasks on {{ $labels.queue }} have waited for 15 minutes. See `hopwise workers`, and add some.

      - alert: HopwiseStorageNearlyFull
        expr: |
          hopwise_storage_used_bytes > 0.7 * (hopwise_storage_limit_bytes > 0)
          and on (instance) hopwise_orchestrator_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Storage is above 70% of its limit, and submissions wait from 80%. See `hopwise doctor`.

      - alert: HopwiseDeadLetters
        expr: hopwise_dead_letters > 0 and on (instance) hopwise_orchestrator_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} dead letters need a decision. See `hopwise dlq list`."

      - alert: HopwiseRunsFailing
        expr: |
          sum by (workflow) (rate(hopwise_runs_total{status=~"failed|stopped|rejected"}[15m]))
          / sum by (workflow) (rate(hopwise_runs_total[15m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the runs of {{ $labels.workflow }} do not succeed. See `hopwise runs`.

      - alert: HopwiseManyRetries
        expr: |
          sum by (queue) (rate(hopwise_retries_total[15m]))
          / sum by (queue) (rate(hopwise_task_duration_seconds_count[15m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of the tasks on {{ $labels.queue }} are retries. A model or tool is failing.

      # Set the amount to what you expect at your busiest.
      - alert: HopwiseHighSpend
        expr: sum(increase(hopwise_cost_nano_usd_total[1h])) / 1e9 > 50
        labels: { severity: warning }
        annotations:
          summary: Models cost over 50 USD in the last hour.
