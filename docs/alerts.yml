# Prometheus alert rules for klamm. observability.md explains them.
# Put the address of your copy of the docs before each runbook_url.
groups:
  - name: klamm
    rules:
      - alert: KlammDeadLettersPending
        # One member of a group reports the whole queue, and so does the console.
        expr: max by (group, topic, dlq) (klamm_dead_letters_pending) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} dead letters are pending in {{ $labels.dlq }}"
          runbook_url: runbook.md#dead-letters-are-pending

      - alert: KlammDeadLetterBurst
        # A bad deploy can drain a topic before its first scrape, which increase() cannot see. So a new series counts whole.
        expr: >
          sum by (group, topic) (
            (klamm_dead_letters_total unless klamm_dead_letters_total offset 5m)
            or increase(klamm_dead_letters_total[5m])
          ) > 100
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} wrote over 100 dead letters from {{ $labels.topic }} in 5 minutes"
          runbook_url: runbook.md#a-burst-of-dead-letters

      - alert: KlammDeadLettersOld
        expr: max by (group, topic, dlq) (klamm_dead_letters_oldest_age_seconds) > 7 * 86400
        labels:
          severity: warning
        annotations:
          summary: "A dead letter in {{ $labels.dlq }} has been pending for {{ $value | humanizeDuration }}"
          runbook_url: runbook.md#the-dlq-is-old-or-large

      - alert: KlammDeadLetterQueueLarge
        expr: max by (dlq) (klamm_dead_letters_stored) > 1000000
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dlq }} holds {{ $value | humanize }} records"
          runbook_url: runbook.md#the-dlq-is-old-or-large

      - alert: KlammDeadLettersNearExpiry
        # Where letters do not expire, the retention is +Inf.
        expr: >
          max by (group, topic, dlq) (klamm_dead_letters_oldest_age_seconds / klamm_dead_letters_retention_seconds) > 0.75
        labels:
          severity: critical
        annotations:
          summary: "A pending dead letter in {{ $labels.dlq }} has used {{ $value | humanizePercentage }} of its retention"
          runbook_url: runbook.md#dead-letters-are-about-to-expire

      - alert: KlammPartitionHeld
        expr: max by (group, topic, reason) (klamm_longest_hold_seconds{reason!="not-due"}) > 600
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} has held a partition of {{ $labels.topic }} for over 10 minutes: {{ $labels.reason }}"
          runbook_url: runbook.md#a-partition-is-held

      - alert: KlammTransactionsAborting
        # A rebalance or a broker's restart costs a few.
        expr: sum by (group) (increase(klamm_transactions_total{outcome="aborted"}[5m])) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.group }} keeps aborting transactions"
          runbook_url: runbook.md#transactions-abort

      - alert: KlammLagNearRetention
        # The first unsettled record is in about the oldest tenth of its log.
        expr: >
          min by (group, topic) (
            klamm_retention_margin_records < 0.1 * klamm_lag_records / klamm_assigned_partitions
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.group }} is {{ $value }} records from the start of the log of {{ $labels.topic }}"
          runbook_url: runbook.md#lag-is-close-to-retention

      - alert: KlammDeadLettersUncounted
        # NaN is the one value that differs from itself.
        expr: count by (dlq) (klamm_dead_letters_pending != klamm_dead_letters_pending or klamm_console_dlq_up == 0) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.dlq }} cannot be read, so its pending dead letters raise no alert"
          runbook_url: runbook.md#dead-letters-are-pending

      - alert: KlammRecordsExpired
        expr: >
          sum by (group, topic) (
            (klamm_expired_records_total unless klamm_expired_records_total offset 1h)
            or increase(klamm_expired_records_total[1h])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "Retention deleted records of {{ $labels.topic }} before {{ $labels.group }} read them"
          runbook_url: runbook.md#lag-is-close-to-retention

      - alert: KlammStateNearLimit
        expr: max by (group) (klamm_state_bytes / klamm_state_limit_bytes) > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The state of {{ $labels.group }} is near its limit, at which partitions are held"
          runbook_url: runbook.md#state-is-near-its-limit

      - alert: KlammKeysBlocked
        expr: max by (group) (klamm_longest_block_seconds) > 900
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ $labels.group }} have waited for their keys for over 15 minutes"
          runbook_url: runbook.md#keys-are-blocked

      - alert: KlammTopicUnread
        expr: max by (group) (klamm_unread_topics) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "A topic matches the pattern of {{ $labels.group }}, and cannot be consumed"
          runbook_url: runbook.md#a-topic-is-not-read

      - alert: KlammSendsFailing
        expr: sum by (client) (increase(klamm_producer_records_total{outcome="failed"}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "The producer {{ $labels.client }} has failed to write records"
          runbook_url: runbook.md#sends-fail
