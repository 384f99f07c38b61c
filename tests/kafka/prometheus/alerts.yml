# For `promtool test rules`. Each alert is shown silent, then firing.
rule_files: [../../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - name: letters that are pending for five minutes, as two members report them
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_pending{group="g",topic="t",dlq="d",instance="a"}', values: 0 3x9 0x5 }
      - { series: 'klamm_dead_letters_pending{group="g",topic="t",dlq="d",instance="b"}', values: 0 3x9 0x5 }
    alert_rule_test:
      - { eval_time: 5m, alertname: KlammDeadLettersPending }
      - eval_time: 6m
        alertname: KlammDeadLettersPending
        exp_alerts:
          - exp_labels: { group: g, topic: t, dlq: d, severity: warning }
            exp_annotations:
              summary: 3 dead letters are pending in d
              runbook_url: runbook.md#dead-letters-are-pending
      - { eval_time: 12m, alertname: KlammDeadLettersPending }

  - name: a trickle is no burst, and a jump is
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_total{group="g",topic="t",reason="rejected"}', values: 0+10x10 900x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: KlammDeadLetterBurst }
      - eval_time: 11m
        alertname: KlammDeadLetterBurst
        exp_alerts: &burst
          - exp_labels: { group: g, topic: t, severity: critical }
            exp_annotations:
              summary: g wrote over 100 dead letters from t in 5 minutes
              runbook_url: runbook.md#a-burst-of-dead-letters
      - { eval_time: 18m, alertname: KlammDeadLetterBurst }

  - name: a topic that drained before the first scrape
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_total{group="g",topic="t",reason="undecodable"}', values: _x3 100000x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: KlammDeadLetterBurst, exp_alerts: *burst }
      - { eval_time: 10m, alertname: KlammDeadLetterBurst }

  - name: a letter near the end of its retention
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_oldest_age_seconds{group="g",topic="t",dlq="d"}', values: 0+60x10 }
      - { series: 'klamm_dead_letters_retention_seconds{group="g",topic="t",dlq="d"}', values: 600x10 }
      - { series: 'klamm_dead_letters_oldest_age_seconds{group="g",topic="u",dlq="kept"}', values: 0+60x10 }
      - { series: 'klamm_dead_letters_retention_seconds{group="g",topic="u",dlq="kept"}', values: Inf+0x10 }
    alert_rule_test:
      - { eval_time: 7m, alertname: KlammDeadLettersNearExpiry }
      - eval_time: 8m
        alertname: KlammDeadLettersNearExpiry
        exp_alerts:
          - exp_labels: { group: g, topic: t, dlq: d, severity: critical }
            exp_annotations:
              summary: A pending dead letter in d has used 80% of its retention
              runbook_url: runbook.md#dead-letters-are-about-to-expire

  - name: a DLQ that keeps everything grows old and large
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_oldest_age_seconds{group="g",topic="t",dlq="d"}', values: 604800 691200 }
      - { series: 'klamm_dead_letters_stored{group="g",topic="t",dlq="d"}', values: 1000000 2000000 }
    alert_rule_test:
      - { eval_time: 0m, alertname: KlammDeadLettersOld }
      - { eval_time: 0m, alertname: KlammDeadLetterQueueLarge }
      - eval_time: 1m
        alertname: KlammDeadLettersOld
        exp_alerts:
          - exp_labels: { group: g, topic: t, dlq: d, severity: warning }
            exp_annotations:
              summary: A dead letter in d has been pending for 8d 0h 0m 0s
              runbook_url: runbook.md#the-dlq-is-old-or-large
      - eval_time: 1m
        alertname: KlammDeadLetterQueueLarge
        exp_alerts:
          - exp_labels: { dlq: d, severity: warning }
            exp_annotations:
              summary: d holds 2M records
              runbook_url: runbook.md#the-dlq-is-old-or-large

  - name: a long hold, beside a parked record that is not due
    interval: 1m
    input_series:
      - { series: 'klamm_longest_hold_seconds{group="g",topic="t",reason="registry"}', values: 0+60x12 }
      - { series: 'klamm_longest_hold_seconds{group="g",topic="t.parked",reason="not-due"}', values: 0+60x12 }
    alert_rule_test:
      - { eval_time: 10m, alertname: KlammPartitionHeld }
      - eval_time: 11m
        alertname: KlammPartitionHeld
        exp_alerts:
          - exp_labels: { group: g, topic: t, reason: registry, severity: critical }
            exp_annotations:
              summary: "g has held a partition of t for over 10 minutes: registry"
              runbook_url: runbook.md#a-partition-is-held

  - name: retention closes in on a stalled group, while a new group reads from the start
    interval: 1m
    input_series:
      - { series: 'klamm_retention_margin_records{group="g",topic="t"}', values: 9000x4 50x20 }
      - { series: 'klamm_lag_records{group="g",topic="t"}', values: 20000x25 }
      - { series: 'klamm_assigned_partitions{group="g",topic="t"}', values: 2x25 }
      - { series: 'klamm_retention_margin_records{group="new",topic="t"}', values: 0+300x25 }
      - { series: 'klamm_lag_records{group="new",topic="t"}', values: 20000-600x25 }
      - { series: 'klamm_assigned_partitions{group="new",topic="t"}', values: 2x25 }
    alert_rule_test:
      - { eval_time: 19m, alertname: KlammLagNearRetention }
      - eval_time: 20m
        alertname: KlammLagNearRetention
        exp_alerts:
          - exp_labels: { group: g, topic: t, severity: critical }
            exp_annotations:
              summary: g is 50 records from the start of the log of t
              runbook_url: runbook.md#lag-is-close-to-retention

  - name: retention took unread records
    interval: 1m
    input_series:
      - { series: 'klamm_expired_records_total{group="g",topic="t"}', values: 0x5 490x5 }
    alert_rule_test:
      - { eval_time: 5m, alertname: KlammRecordsExpired }
      - eval_time: 6m
        alertname: KlammRecordsExpired
        exp_alerts:
          - exp_labels: { group: g, topic: t, severity: critical }
            exp_annotations:
              summary: Retention deleted records of t before g read them
              runbook_url: runbook.md#lag-is-close-to-retention

  - name: queues that a pipeline and the console cannot read
    interval: 1m
    input_series:
      - { series: 'klamm_dead_letters_pending{group="g",topic="t",dlq="a"}', values: 0 NaN+0x12 }
      - { series: 'klamm_dead_letters_pending{group="g",topic="u",dlq="readable"}', values: 0x13 }
      - { series: 'klamm_console_dlq_up{dlq="b"}', values: 1 0x12 }
    alert_rule_test:
      - { eval_time: 10m, alertname: KlammDeadLettersUncounted }
      - eval_time: 11m
        alertname: KlammDeadLettersUncounted
        exp_alerts:
          - exp_labels: { dlq: a, severity: warning }
            exp_annotations:
              summary: a cannot be read, so its pending dead letters raise no alert
              runbook_url: runbook.md#dead-letters-are-pending
          - exp_labels: { dlq: b, severity: warning }
            exp_annotations:
              summary: b cannot be read, so its pending dead letters raise no alert
              runbook_url: runbook.md#dead-letters-are-pending

  - name: aborts that go on, and those of one restart
    interval: 1m
    input_series:
      - { series: 'klamm_transactions_total{group="g",outcome="aborted"}', values: 0+15x20 }
      - { series: 'klamm_transactions_total{group="restarted",outcome="aborted"}', values: 0 0 30x18 }
      - { series: 'klamm_transactions_total{group="restarted",outcome="committed"}', values: 0+600x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: KlammTransactionsAborting }
      - eval_time: 13m
        alertname: KlammTransactionsAborting
        exp_alerts:
          - exp_labels: { group: g, severity: warning }
            exp_annotations:
              summary: g keeps aborting transactions
              runbook_url: runbook.md#transactions-abort

  - name: one member's state grows
    interval: 1m
    input_series:
      - { series: 'klamm_state_bytes{group="g",instance="a"}', values: 80 81x12 }
      - { series: 'klamm_state_bytes{group="g",instance="b"}', values: 1x13 }
      - { series: 'klamm_state_limit_bytes{group="g",instance="a"}', values: 100x13 }
      - { series: 'klamm_state_limit_bytes{group="g",instance="b"}', values: 100x13 }
    alert_rule_test:
      - { eval_time: 10m, alertname: KlammStateNearLimit }
      - eval_time: 11m
        alertname: KlammStateNearLimit
        exp_alerts:
          - exp_labels: { group: g, severity: warning }
            exp_annotations:
              summary: The state of g is near its limit, at which partitions are held
              runbook_url: runbook.md#state-is-near-its-limit

  - name: one key stays blocked, and others come and go
    interval: 1m
    input_series:
      - { series: 'klamm_longest_block_seconds{group="g"}', values: 0+60x20 }
      - { series: 'klamm_longest_block_seconds{group="busy"}', values: 200x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: KlammKeysBlocked }
      - eval_time: 16m
        alertname: KlammKeysBlocked
        exp_alerts:
          - exp_labels: { group: g, severity: warning }
            exp_annotations:
              summary: Records of g have waited for their keys for over 15 minutes
              runbook_url: runbook.md#keys-are-blocked

  - name: a topic stays unread, and a producer begins to fail
    interval: 1m
    input_series:
      - { series: 'klamm_unread_topics{group="g"}', values: 0 1x9 }
      - { series: 'klamm_producer_records_total{client="shop",outcome="written"}', values: 0+9x9 }
      - { series: 'klamm_producer_records_total{client="shop",outcome="failed"}', values: 0x5 2x3 }
    alert_rule_test:
      - { eval_time: 5m, alertname: KlammTopicUnread }
      - { eval_time: 5m, alertname: KlammSendsFailing }
      - eval_time: 6m
        alertname: KlammTopicUnread
        exp_alerts:
          - exp_labels: { group: g, severity: critical }
            exp_annotations:
              summary: A topic matches the pattern of g, and cannot be consumed
              runbook_url: runbook.md#a-topic-is-not-read
      - eval_time: 6m
        alertname: KlammSendsFailing
        exp_alerts:
          - exp_labels: { client: shop, severity: warning }
            exp_annotations:
              summary: The producer shop has failed to write records
              runbook_url: runbook.md#sends-fail
