# Alert rules for telemetry/metrics. docs/telemetry.md explains each one.
#
# Every process that watches a store reports the same gauges, so those rules
# drop the instance and keep any label that tells stores apart.
groups:
  - name: oncemill
    rules:
      - record: consumer:oncemill_duplicates:rate5m
        expr: sum without (instance, pod, outcome) (rate(oncemill_messages_total{outcome=~"duplicate|cached_duplicate|mismatch"}[5m]))
      - record: consumer:oncemill_duplicates:ratio5m
        expr: |
          consumer:oncemill_duplicates:rate5m
            / (sum without (instance, pod, outcome) (rate(oncemill_messages_total{outcome=~"applied|duplicate|cached_duplicate|mismatch"}[5m])) > 0)

      # Some systems always have many duplicates, so the share must also have doubled.
      - alert: OncemillDuplicateRateSpike
        expr: |
          (consumer:oncemill_duplicates:ratio5m > 0.1 and consumer:oncemill_duplicates:rate5m > 0.1)
            unless consumer:oncemill_duplicates:ratio5m <= 2 * avg_over_time(consumer:oncemill_duplicates:ratio5m[1h] offset 30m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Duplicates are rising for {{ $labels.consumer }}"
          description: None is applied twice. Look for a producer that resends, or a group that rebalances or was rewound.

      - alert: OncemillOutboxStalled
        expr: max without (instance, pod) (oncemill_outbox_oldest_due_age_seconds) > 120
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: A message has waited in the outbox for minutes
          description: Check that a relay runs and reaches the broker, and that no parked row holds up its key.

      - alert: OncemillOutboxRowsParked
        expr: max without (instance, pod, state) (oncemill_outbox_messages{state="parked"}) > 0
        labels: { severity: critical }
        annotations:
          summary: The broker refused a message
          description: Later messages of its key wait until it is replayed or discarded with oncemill dead.

      # The gauge sees a first letter, which a new counter would hide. The
      # counter sees a replay that is parked again.
      - alert: OncemillNewDeadLetters
        expr: |
          min without (instance, pod) (oncemill_dead_letters_newest_age_seconds) < 900
            or sum without (instance, pod, outcome) (increase(oncemill_messages_total{outcome="parked"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} parked a message in the last 15 minutes"
          description: Read its error with oncemill dead list, mend the cause, and replay it.

      # A wait that uses no attempts never ends in a dead letter.
      - alert: OncemillConsumerStalled
        expr: |
          sum without (outcome) (rate(oncemill_messages_total{outcome="retried"}[5m])) > 0
            unless sum without (outcome) (rate(oncemill_messages_total{outcome!="retried"}[5m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} retries, and settles nothing"
          description: Its log names what it is waiting for.

      - alert: OncemillMessagesWaitingLong
        expr: max without (instance, pod) (oncemill_waiting_oldest_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A message of {{ $labels.consumer }} has waited for over an hour"
          description: Read its error with oncemill waiting list. Mend the cause, or park the message so that its key moves on.

      # A paused consumer takes no rows on purpose, and has an alert of its own.
      - alert: OncemillWaitingOverdue
        expr: |
          max without (instance, pod) (oncemill_waiting_overdue_seconds) > 300
            unless max without (instance, pod) (oncemill_consumer_paused) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} is not taking its waiting messages"
          description: The consumer is down, renamed or far behind. Run oncemill doctor.

      - alert: OncemillBreakerOpen
        expr: max without (instance, pod) (oncemill_breaker_open) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} fails on every message, and has slowed to probes"
          description: Something that it depends on is down. Its log has the error, and it resumes by itself.

      - alert: OncemillConsumerPaused
        expr: max without (instance, pod) (oncemill_consumer_paused) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} has been paused for an hour"
          description: Its backlog grows at the broker, which may expire it. Run oncemill consumers resume.

      # The gauge is the stored result of the last run, so it needs no "for".
      - alert: OncemillMessagesMissing
        expr: max without (instance, pod) (oncemill_reconcile_missing_messages) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} is missing {{ $value }} messages of {{ $labels.topic }}"
          description: They were sent, and it has no trace of them. It is far behind, or the broker lost them. Run oncemill reconcile.

      # Each process has its own way to the broker, so this rule keeps the instance.
      - alert: OncemillBrokerUnreachable
        expr: oncemill_broker_up == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its broker{{ with $labels.broker }} {{ . }}{{ end }}"
          description: The broker is down or cut off, or a subscription cannot start. The process's log has the cause.

      # Without the gauges the outbox alerts cannot fire.
      - alert: OncemillStoreUnreadable
        expr: max without (instance, pod) (oncemill_store_up) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The outbox and the dead letters cannot be read
          description: The database is down or slow, or the pool has no free connection.

      - alert: OncemillStoreUnwatched
        expr: absent(oncemill_store_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process reports the outbox's gauges
          description: The relay may be down. Start it, or call Watch in a service that is scraped.
