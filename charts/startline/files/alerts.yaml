# Prometheus alert rules. They aggregate over replicas, so a failover neither duplicates an alert nor resets its timer.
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

      # The average bridges the moments between one job's end and the next one's assignment.
      - alert: StartlinePoolSaturated
        expr: max without (instance, pod) (avg_over_time(startline_pool_queue_unknown[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has been full for 15 minutes, and the number of jobs queued for it is unknown"
          runbook: docs/monitoring.md#startlinepoolsaturated

      - alert: StartlinePoolNotReady
        expr: >-
          max without (instance, pod, reason) (startline_pool_ready{reason!~"PoolDrained|Standby"}) == 0
          unless max without (instance, pod) (startline_pool_deleted) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has not been ready for 10 minutes"
          runbook: docs/monitoring.md#startlinepoolnotready

      - alert: StartlineDeletedPoolStuck
        expr: >-
          max without (instance, pod) (startline_pool_deleted) == 1
          unless (
            max without (instance, pod, reason) (startline_pool_ready{reason="PoolDrained"})
            and max without (instance, pod, state) (startline_runners{state="busy"}) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} was deleted, but its runners or its scale set cannot be removed"
          runbook: docs/monitoring.md#startlinedeletedpoolstuck

      - alert: StartlinePoolWarning
        expr: max without (instance, pod) (startline_pool_warning_reason{reason!~"NodeShared|RolloutFailed"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The pool {{ $labels.pool }} is running jobs, but has a warning that needs attention: {{ $labels.reason }}"
          runbook: docs/monitoring.md#startlinepoolwarning

      # A new leader has no warning until its own trial runner has failed, and the range bridges that time.
      - alert: StartlineRolloutFailed
        expr: >-
          max without (instance, pod, reason) (startline_pool_up_to_date{reason=~"RolloutFailed|RollingOut"}) == 0
          and max without (instance, pod, reason) (max_over_time(startline_pool_warning_reason{reason="RolloutFailed"}[30m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The last edit of the pool {{ $labels.pool }} does not work, so its previous template still serves"
          runbook: docs/monitoring.md#startlinerolloutfailed

      # The warning ends with the runner's job, so it would seldom last long enough for StartlinePoolWarning.
      - alert: StartlineNodeShared
        expr: max without (instance, pod, reason) (max_over_time(startline_pool_warning_reason{reason="NodeShared"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A privileged runner of the pool {{ $labels.pool }} shared a node with the controller and its GitHub key"
          runbook: docs/monitoring.md#startlinenodeshared

      - alert: StartlinePollSilent
        expr: >-
          min without (instance, pod) (startline_last_poll_age_seconds) > 300
          unless max without (instance, pod, reason) (startline_pool_ready{reason=~"Standby|InvalidPool|PoolConflict|Unsafe"})
          unless max without (instance, pod) (startline_pool_deleted) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "GitHub is not answering the scale-set polls of the pool {{ $labels.pool }}"
          runbook: docs/monitoring.md#startlinepollsilent

      - alert: StartlineNoLeader
        expr: max without (instance, pod) (startline_leader) == 0 or absent(startline_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Startline has no leader, so no new runners are starting
          runbook: docs/monitoring.md#startlinenoleader

      - alert: StartlineDemandSetAside
        expr: max without (instance, pod) (startline_jobs_set_aside) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.view }} source of the pool {{ $labels.pool }} reports {{ $value }} jobs that GitHub gives to no runner"
          runbook: docs/monitoring.md#startlinedemandsetaside

      - alert: StartlineCountTooLow
        expr: sum without (instance, pod, reason) (increase(startline_disagreements_total{reason="count_too_low"}[30m])) > 3
        labels: {severity: info}
        annotations:
          summary: "GitHub's job count for the pool {{ $labels.pool }} keeps leaving out queued jobs"
          runbook: docs/monitoring.md#startlinecounttoolow

      - alert: StartlineRunnersFailing
        expr: sum without (instance, pod) (increase(startline_runner_failures_total[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Runners of the pool {{ $labels.pool }} keep failing to start: {{ $labels.reason }}"
          runbook: docs/monitoring.md#startlinerunnersfailing

      # On spot nodes, losses that are re-run are routine.
      - alert: StartlineJobsLost
        expr: |
          sum without (instance, pod) (increase(startline_jobs_lost_total[30m]))
          - (
            sum without (instance, pod, result) (increase(startline_reruns_total{result=~"started|superseded"}[30m]))
            or sum without (instance, pod) (0 * startline_jobs_lost_total)
          ) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Runners of the pool {{ $labels.pool }} are dying while running jobs"
          runbook: docs/monitoring.md#startlinejobslost

      - alert: StartlineRerunsPaused
        expr: max without (instance, pod) (startline_reruns_paused) == 1
        labels: {severity: warning}
        annotations:
          summary: "The pool {{ $labels.pool }} has paused its re-runs, because most of them were lost again"
          runbook: docs/monitoring.md#startlinererunspaused

      # Some refusals are routine where forks can reach a pool.
      - alert: StartlineJobsRefused
        expr: >-
          sum without (instance, pod) (increase(startline_jobs_refused_total[30m])) > 3
          > sum without (instance, pod) (increase(startline_jobs_started_total[30m])) / 2
        labels: {severity: info}
        annotations:
          summary: "The job guard refuses most jobs of the pool {{ $labels.pool }}"
          runbook: docs/monitoring.md#startlinejobsrefused

      - alert: StartlineDeliveriesRefused
        expr: >-
          sum without (instance, pod)
          (increase(startline_deliveries_total{result=~"bad_signature|no_secret|unreadable|unavailable"}[10m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Webhook deliveries are being rejected: {{ $labels.result }}"
          runbook: docs/monitoring.md#startlinedeliveriesrefused

      - alert: StartlineWebhooksMissed
        expr: sum without (instance, pod, reason) (increase(startline_repairs_total{reason="missed_webhook"}[30m])) > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Webhook deliveries are missing for jobs of the pool {{ $labels.pool }}"
          runbook: docs/monitoring.md#startlinewebhooksmissed

      - alert: StartlineGitHubBudgetLow
        expr: min without (instance, pod) (startline_github_budget_remaining) < 250
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The credential {{ $labels.credential }} has {{ $value }} calls left in this hour's GitHub REST rate limit"
          runbook: docs/monitoring.md#startlinegithubbudgetlow

      - alert: StartlineHistoryDown
        expr: min without (instance, pod) (startline_history_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Startline cannot write its history. Jobs still run, and their rows wait in a buffer
          runbook: docs/monitoring.md#startlinehistorydown

      - alert: StartlineHistoryRowsLost
        expr: sum without (instance, pod, result) (increase(startline_history_rows_total{result="lost"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The history's buffer is full and rows are being lost, so reports will show a gap
          runbook: docs/monitoring.md#startlinehistoryrowslost

      # Waiting for room is routine. Half an hour of it says that the quota is too small for the traffic.
      - alert: StartlineQuotaFull
        expr: max without (instance, pod) (avg_over_time(startline_quota_pools_waiting[5m])) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Pools have waited for {{ $labels.resource }} under the quota {{ $labels.quota }} for 30 minutes"
          runbook: docs/monitoring.md#startlinequotafull
