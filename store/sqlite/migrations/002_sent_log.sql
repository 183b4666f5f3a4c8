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
    sent_at    INTEGER NOT NULL,
    parent     INTEGER
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_sent_topic ON {{.Prefix}}outbox_sent (topic, sent_at, id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_sent_biz_id ON {{.Prefix}}outbox_sent (biz_id);
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_sent_parent ON {{.Prefix}}outbox_sent (parent) WHERE parent IS NOT NULL;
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
    service       BLOB NOT NULL,
    checked_at    INTEGER NOT NULL,
    span_from     INTEGER NOT NULL,
    span_to       INTEGER NOT NULL,
    sent          INTEGER NOT NULL,
    applied       INTEGER NOT NULL,
    missing       INTEGER NOT NULL,
    missing_since INTEGER NOT NULL,
    missing_until INTEGER NOT NULL DEFAULT 0,
    keying        INTEGER NOT NULL DEFAULT 0,
    claimed_at    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer, service)
) STRICT;
