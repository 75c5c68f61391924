# Prometheus rules. Replicas are summed away, so that a failover neither doubles an alert nor restarts its clock.
groups:
  - name: startline
    rules:
      - alert: StartlineJobWaiting
        expr: max without (instance, pod) (startline_oldest_waiting_job_seconds{reason!="AwaitingApproval"}) > 900
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A job has waited {{ $value | humanizeDuration }} in the pool {{ $labels.pool }}: {{ $labels.reason }}"
          runbook: docs/monitoring.md#startlinejobwaiting

      - alert: StartlinePoolNotReady
        expr: max without (instance, pod, reason) (startline_pool_ready{reason!~"PoolDrained|Standby"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has not been ready for 10 minutes"
          runbook: docs/monitoring.md#startlinepoolnotready

      - alert: StartlinePoolWarning
        expr: max without (instance, pod) (startline_pool_warnings) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The pool {{ $labels.pool }} runs jobs, but needs attention"
          runbook: docs/monitoring.md#startlinepoolwarning

      - alert: StartlinePollSilent
        expr: >-
          time() - max without (instance, pod) (startline_last_poll_timestamp_seconds) > 300
          unless max without (instance, pod, reason) (startline_pool_ready{reason=~"Standby|InvalidPool|PoolConflict"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GitHub does not answer the polls of the pool {{ $labels.pool }}"
          runbook: docs/monitoring.md#startlinepollsilent

      - alert: StartlineNoLeader
        expr: max without (instance, pod) (startline_leader) == 0 or absent(startline_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Startline leads, so no runner is started
          runbook: docs/monitoring.md#startlinenoleader

      - alert: StartlineDemandSetAside
        expr: max without (instance, pod) (startline_jobs_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.view }} view of the pool {{ $labels.pool }} claims {{ $value }} jobs that no runner gets"
          runbook: docs/monitoring.md#startlinedemandsetaside

      - alert: StartlineCountTooLow
        expr: sum without (instance, pod, reason) (increase(startline_disagreements_total{reason="count_too_low"}[30m])) > 3
        labels: {severity: info}
        annotations:
          summary: "GitHub's count for the pool {{ $labels.pool }} keeps leaving out jobs that wait"
          runbook: docs/monitoring.md#startlinecounttoolow

      - alert: StartlineRunnersFailing
        expr: sum without (instance, pod) (increase(startline_runner_failures_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Runners of the pool {{ $labels.pool }} keep failing to start: {{ $labels.reason }}"
          runbook: docs/monitoring.md#startlinerunnersfailing

      - alert: StartlineJobsLost
        expr: sum without (instance, pod) (increase(startline_jobs_lost_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Runners of the pool {{ $labels.pool }} are dying under their jobs"
          runbook: docs/monitoring.md#startlinejobslost

      - alert: StartlineDeliveriesRefused
        expr: >-
          sum without (instance, pod)
          (increase(startline_deliveries_total{result=~"bad_signature|no_secret|unreadable|unavailable"}[10m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Webhook deliveries are being refused: {{ $labels.result }}"
          runbook: docs/monitoring.md#startlinedeliveriesrefused

      - alert: StartlineWebhooksMissed
        expr: sum without (instance, pod, reason) (increase(startline_repairs_total{reason="missed_webhook"}[30m])) > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Jobs of the pool {{ $labels.pool }} run without their webhooks"
          runbook: docs/monitoring.md#startlinewebhooksmissed

      - alert: StartlineGitHubBudgetLow
        expr: min without (instance, pod) (startline_github_budget_remaining) < 250
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The credential {{ $labels.credential }} has {{ $value }} REST calls left this hour"
          runbook: docs/monitoring.md#startlinegithubbudgetlow
