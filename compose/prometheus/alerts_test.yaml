# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a spike fires, and a steady share or a trickle does not
    interval: 1m
    input_series:
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="applied"}
        values: 0+600x80
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="duplicate"}
        values: 0+6x60 660+300x19
      - series: oncemill_messages_total{instance="a",consumer="steady",outcome="applied"}
        values: 0+600x80
      - series: oncemill_messages_total{instance="a",consumer="steady",outcome="cached_duplicate"}
        values: 0+300x80
      - series: oncemill_messages_total{instance="a",consumer="quiet",outcome="applied"}
        values: 0+1x80
      - series: oncemill_messages_total{instance="a",consumer="quiet",outcome="duplicate"}
        values: 0x60 1+1x19
    alert_rule_test:
      - eval_time: 60m
        alertname: OncemillDuplicateRateSpike
        exp_alerts: []
      - eval_time: 64m
        alertname: OncemillDuplicateRateSpike
        exp_alerts: []
      - eval_time: 75m
        alertname: OncemillDuplicateRateSpike
        exp_alerts: &OncemillDuplicateRateSpike
          - exp_labels: { severity: warning, consumer: stock }
            exp_annotations:
              summary: "Duplicates are rising for stock"
              description: None is applied twice. Look for a producer that resends, or a group that rebalances or was rewound.

  - name: a spike fires for a consumer with no history
    interval: 1m
    input_series:
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="applied"}
        values: 0+60x12
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="cached_duplicate"}
        values: 0+600x12
    alert_rule_test:
      - eval_time: 10m
        alertname: OncemillDuplicateRateSpike
        exp_alerts: *OncemillDuplicateRateSpike

  - name: a stalled outbox fires once for two watchers, and clears
    interval: 1m
    input_series:
      - series: oncemill_outbox_oldest_due_age_seconds{instance="a"}
        values: 0 200 0+60x8 0
      - series: oncemill_outbox_oldest_due_age_seconds{instance="b"}
        values: 0 200 0+60x8 0
    alert_rule_test:
      - eval_time: 1m
        alertname: OncemillOutboxStalled
        exp_alerts: []
      - eval_time: 7m
        alertname: OncemillOutboxStalled
        exp_alerts: []
      - eval_time: 9m
        alertname: OncemillOutboxStalled
        exp_alerts: &OncemillOutboxStalled
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A message has waited in the outbox for minutes
              description: Check that a relay runs and reaches the broker, and that no parked row holds up its key.
      - eval_time: 11m
        alertname: OncemillOutboxStalled
        exp_alerts: []

  - name: only parked rows fire
    interval: 1m
    input_series:
      - series: oncemill_outbox_messages{instance="a",state="parked"}
        values: 0 0 1 0
      - series: oncemill_outbox_messages{instance="a",state="pending"}
        values: 9 9 9 9
    alert_rule_test:
      - eval_time: 1m
        alertname: OncemillOutboxRowsParked
        exp_alerts: []
      - eval_time: 2m
        alertname: OncemillOutboxRowsParked
        exp_alerts: &OncemillOutboxRowsParked
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The broker refused a message
              description: Later messages of its key wait until it is replayed or discarded with oncemill dead.
      - eval_time: 3m
        alertname: OncemillOutboxRowsParked
        exp_alerts: []

  - name: a first dead letter fires although its counter never rose, then ages out
    interval: 1m
    input_series:
      - series: oncemill_dead_letters_newest_age_seconds{instance="a",consumer="stock"}
        values: _ _ 0+60x20
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="parked"}
        values: _ _ 1+0x20
    alert_rule_test:
      - eval_time: 1m
        alertname: OncemillNewDeadLetters
        exp_alerts: []
      - eval_time: 2m
        alertname: OncemillNewDeadLetters
        exp_alerts: &OncemillNewDeadLetters
          - exp_labels: { severity: warning, consumer: stock }
            exp_annotations:
              summary: "stock parked a message in the last 15 minutes"
              description: Read its error with oncemill dead list, mend the cause, and replay it.
      - eval_time: 18m
        alertname: OncemillNewDeadLetters
        exp_alerts: []

  - name: an old dead letter fires when it is parked again
    interval: 1m
    input_series:
      - series: oncemill_dead_letters_newest_age_seconds{instance="a",consumer="stock"}
        values: 9000+60x5
      - series: oncemill_messages_total{instance="a",consumer="stock",outcome="parked"}
        values: 1 1 1 2 2
    alert_rule_test:
      - eval_time: 2m
        alertname: OncemillNewDeadLetters
        exp_alerts: []
      - eval_time: 4m
        alertname: OncemillNewDeadLetters
        exp_alerts: *OncemillNewDeadLetters

  - name: the store is unreadable only when no watcher reads it
    interval: 1m
    input_series:
      - series: oncemill_store_up{instance="a"}
        values: 0+0x10
      - series: oncemill_store_up{instance="b"}
        values: 1+0x5 0+0x4
    alert_rule_test:
      - eval_time: 5m
        alertname: OncemillStoreUnreadable
        exp_alerts: []
      - eval_time: 10m
        alertname: OncemillStoreUnreadable
        exp_alerts: &OncemillStoreUnreadable
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The outbox and the dead letters cannot be read
              description: The database is down or slow, or the pool has no free connection.
      - eval_time: 10m
        alertname: OncemillStoreUnwatched
        exp_alerts: []
      - eval_time: 25m
        alertname: OncemillStoreUnwatched
        exp_alerts: &OncemillStoreUnwatched
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No process reports the outbox's gauges
              description: The relay may be down. Start it, or call Watch in a service that is scraped.

  - name: a consumer is stalled only when it does nothing but retry
    interval: 1m
    input_series:
      - series: oncemill_messages_total{consumer="stock", outcome="retried"}
        values: 0+6x30
      - series: oncemill_messages_total{consumer="stock", outcome="applied"}
        values: 0+60x12 720+0x17
    alert_rule_test:
      - eval_time: 15m
        alertname: OncemillConsumerStalled
        exp_alerts: []
      - eval_time: 30m
        alertname: OncemillConsumerStalled
        exp_alerts:
          - exp_labels: { severity: critical, consumer: stock }
            exp_annotations:
              summary: stock retries, and settles nothing
              description: Its log names what it is waiting for.

  - name: a message that waits for an hour fires once for two watchers, and clears
    interval: 1m
    input_series:
      - series: oncemill_waiting_oldest_age_seconds{instance="a",consumer="stock"}
        values: 0+60x70 0
      - series: oncemill_waiting_oldest_age_seconds{instance="b",consumer="stock"}
        values: 0+60x70 0
    alert_rule_test:
      - eval_time: 60m
        alertname: OncemillMessagesWaitingLong
        exp_alerts: []
      - eval_time: 70m
        alertname: OncemillMessagesWaitingLong
        exp_alerts:
          - exp_labels: { severity: warning, consumer: stock }
            exp_annotations:
              summary: A message of stock has waited for over an hour
              description: Read its error with oncemill waiting list. Mend the cause, or park the message so that its key moves on.
      - eval_time: 71m
        alertname: OncemillMessagesWaitingLong
        exp_alerts: []

  - name: overdue rows fire unless their consumer is paused, which fires after an hour
    interval: 1m
    input_series:
      - series: oncemill_waiting_overdue_seconds{instance="a",consumer="stock"}
        values: 0+60x70
      - series: oncemill_waiting_overdue_seconds{instance="a",consumer="mail"}
        values: 0+60x70
      - series: oncemill_consumer_paused{instance="a",consumer="stock"}
        values: 0+0x70
      - series: oncemill_consumer_paused{instance="a",consumer="mail"}
        values: 1+0x65 0+0x4
    alert_rule_test:
      - eval_time: 8m
        alertname: OncemillWaitingOverdue
        exp_alerts: []
      - eval_time: 12m
        alertname: OncemillWaitingOverdue
        exp_alerts:
          - exp_labels: { severity: critical, consumer: stock }
            exp_annotations:
              summary: stock is not taking its waiting messages
              description: The consumer is down, renamed or far behind. Run oncemill doctor.
      - eval_time: 59m
        alertname: OncemillConsumerPaused
        exp_alerts: []
      - eval_time: 61m
        alertname: OncemillConsumerPaused
        exp_alerts:
          - exp_labels: { severity: warning, consumer: mail }
            exp_annotations:
              summary: mail has been paused for an hour
              description: Its backlog grows at the broker, which may expire it. Run oncemill consumers resume.
      - eval_time: 67m
        alertname: OncemillConsumerPaused
        exp_alerts: []

  - name: a breaker that stays open in one process fires, and a short outage does not
    interval: 1m
    input_series:
      - series: oncemill_breaker_open{instance="a",consumer="stock"}
        values: 0 1 1 0 1+0x7 0
      - series: oncemill_breaker_open{instance="b",consumer="stock"}
        values: 0+0x12
    alert_rule_test:
      - eval_time: 7m
        alertname: OncemillBreakerOpen
        exp_alerts: []
      - eval_time: 10m
        alertname: OncemillBreakerOpen
        exp_alerts:
          - exp_labels: { severity: critical, consumer: stock }
            exp_annotations:
              summary: stock fails on every message, and has slowed to probes
              description: Something that it depends on is down. Its log has the error, and it resumes by itself.
      - eval_time: 12m
        alertname: OncemillBreakerOpen
        exp_alerts: []

  - name: a process that has lost its broker fires while others have it, and a short outage does not
    interval: 1m
    input_series:
      - series: oncemill_broker_up{instance="a"}
        values: 1 0 0 1 0+0x4 1
      - series: oncemill_broker_up{instance="b"}
        values: 1+0x9
    alert_rule_test:
      - eval_time: 6m
        alertname: OncemillBrokerUnreachable
        exp_alerts: []
      - eval_time: 8m
        alertname: OncemillBrokerUnreachable
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a cannot use its broker
              description: The broker is down or cut off, or a subscription cannot start. The process's log has the cause.
      - eval_time: 9m
        alertname: OncemillBrokerUnreachable
        exp_alerts: []

  - name: missing messages fire once for all the processes that report them, until a run finds none
    interval: 1m
    input_series:
      - series: oncemill_reconcile_missing_messages{instance="a",topic="orders",consumer="stock"}
        values: 0 0 50 50 0
      - series: oncemill_reconcile_missing_messages{instance="b",topic="orders",consumer="stock"}
        values: 0 0 50 50 0
      - series: oncemill_reconcile_missing_messages{instance="a",topic="orders",consumer="mail"}
        values: 0+0x4
    alert_rule_test:
      - eval_time: 1m
        alertname: OncemillMessagesMissing
        exp_alerts: []
      - eval_time: 3m
        alertname: OncemillMessagesMissing
        exp_alerts:
          - exp_labels: { severity: critical, topic: orders, consumer: stock }
            exp_annotations:
              summary: stock is missing 50 messages of orders
              description: They were sent, and it has no trace of them. It is far behind, or the broker lost them. Run oncemill reconcile.
      - eval_time: 4m
        alertname: OncemillMessagesMissing
        exp_alerts: []
