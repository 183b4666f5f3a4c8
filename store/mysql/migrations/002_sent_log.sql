CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_sent (
    id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    topic      VARBINARY(255) NOT NULL,
    message_id VARBINARY(255) NOT NULL,
    biz_id     VARBINARY(255) NOT NULL,
    biz_type   VARBINARY(128) NOT NULL,
    msg_key    VARBINARY(255) NOT NULL,
    metadata   LONGBLOB NOT NULL,
    payload    LONGBLOB NOT NULL,
    content    BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL,
    broker     VARBINARY(64) NOT NULL,
    written_at BIGINT NOT NULL,
    sent_at    BIGINT NOT NULL,
    parent     BIGINT,
    KEY {{.Prefix}}outbox_sent_parent (parent),
    KEY {{.Prefix}}outbox_sent_topic (topic, sent_at, id),
    KEY {{.Prefix}}outbox_sent_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_sent_total (
    log           BIGINT NOT NULL,
    counted_to    BIGINT NOT NULL,
    trimmed_to    BIGINT NOT NULL,
    size_bytes    BIGINT NOT NULL,
    complete_from BIGINT NOT NULL,
    PRIMARY KEY (log)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
CREATE TABLE IF NOT EXISTS {{.Prefix}}outbox_reconciliation (
    topic         VARBINARY(255) NOT NULL,
    consumer      VARBINARY(255) NOT NULL,
    service       VARBINARY(255) NOT NULL,
    checked_at    BIGINT NOT NULL,
    span_from     BIGINT NOT NULL,
    span_to       BIGINT NOT NULL,
    sent          BIGINT NOT NULL,
    applied       BIGINT NOT NULL,
    missing       BIGINT NOT NULL,
    missing_since BIGINT NOT NULL,
    missing_until BIGINT NOT NULL DEFAULT 0,
    keying        BIGINT NOT NULL DEFAULT 0,
    claimed_at    BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (topic, consumer, service)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
