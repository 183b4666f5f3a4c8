CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_sent (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    topic      BLOB NOT NULL,
    message_id BLOB NOT NULL,
    biz_id     BLOB NOT NULL,
    biz_type   BLOB NOT NULL,
    msg_key    BLOB NOT NULL,
    metadata   BLOB NOT NULL,
    payload    BLOB NOT NULL,
    content    INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL,
    broker     BLOB NOT NULL,
    written_at INTEGER NOT NULL,
    sent_at    INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_sent_topic ON {{.Prefix}}outbox_sent (topic, sent_at, id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_sent_biz_id ON {{.Prefix}}outbox_sent (biz_id);
CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_sent_total (
    log           INT NOT NULL,
    counted_to    INTEGER NOT NULL,
    trimmed_to    INTEGER NOT NULL,
    size_bytes    INTEGER NOT NULL,
    complete_from INTEGER NOT NULL,
    PRIMARY KEY (log)
) STRICT;
CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_reconciliation (
    topic         BLOB NOT NULL,
    consumer      BLOB NOT NULL,
    checked_at    INTEGER NOT NULL,
    span_from     INTEGER NOT NULL,
    span_to       INTEGER NOT NULL,
    sent          INTEGER NOT NULL,
    applied       INTEGER NOT NULL,
    missing       INTEGER NOT NULL,
    missing_since INTEGER NOT NULL,
    PRIMARY KEY (topic, consumer)
) STRICT;
