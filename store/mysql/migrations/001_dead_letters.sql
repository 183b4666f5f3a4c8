CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    letter_key   VARBINARY(32) NOT NULL UNIQUE,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    message_id   LONGBLOB NOT NULL,
    topic        LONGBLOB NOT NULL,
    metadata     LONGBLOB NOT NULL,
    payload      LONGBLOB NOT NULL,
    last_error   LONGBLOB NOT NULL,
    attempts     BIGINT NOT NULL,
    replaying    TINYINT NOT NULL DEFAULT 0,
    created_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    KEY {{.Prefix}}dead_letter_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
