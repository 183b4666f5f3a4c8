CREATE TABLE IF NOT EXISTS {{.Prefix}}waiting_message (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    letter_key   VARBINARY(32) NOT NULL,
    letter_id    BIGINT NOT NULL,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    key_hash     BIGINT NOT NULL,
    place        BIGINT NOT NULL,
    due_at       BIGINT NOT NULL,
    retry_at     BIGINT NOT NULL,
    lease_token  BIGINT NOT NULL,
    attempts     BIGINT NOT NULL,
    failures     BIGINT NOT NULL,
    last_error   LONGBLOB NOT NULL,
    topic        LONGBLOB NOT NULL,
    message_id   LONGBLOB NOT NULL,
    metadata     LONGBLOB NOT NULL,
    payload      LONGBLOB NOT NULL,
    delivery     LONGBLOB NOT NULL,
    split_bytes  BIGINT,
    created_at   DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    UNIQUE (letter_key, letter_id, key_hash),
    KEY {{.Prefix}}waiting_message_due (consumer, due_at),
    KEY {{.Prefix}}waiting_message_key (consumer, key_hash, place, id),
    KEY {{.Prefix}}waiting_message_lease (lease_token),
    KEY {{.Prefix}}waiting_message_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
{{/* Early versions of MySQL 8.0 take created_at's default for a zero date, and refuse to alter its table. */ -}}
SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';
SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}waiting_message' AND column_name = 'error_head'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}waiting_message
        ADD COLUMN topic_head VARBINARY(256) AS (substr(topic, 1, 256)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */,
        ADD COLUMN error_head VARBINARY(512) AS (substr(last_error, 1, 512)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */');
PREPARE oncemill_alter FROM @oncemill_alter;
EXECUTE oncemill_alter;
DEALLOCATE PREPARE oncemill_alter;
SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}waiting_message' AND index_name = '{{.Prefix}}waiting_message_heads'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}waiting_message
        /*!80000 ADD KEY {{.Prefix}}waiting_message_heads (consumer, id, biz_id, topic_head, error_head, failures, letter_id, created_at), LOCK=NONE */');
PREPARE oncemill_alter FROM @oncemill_alter;
EXECUTE oncemill_alter;
DEALLOCATE PREPARE oncemill_alter;
SET SESSION sql_mode = @oncemill_sql_mode;
