SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;
{{/* Early versions of MySQL 8.0 take created_at's default for a zero date, and refuse to alter its table. */ -}}
SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN reason VARBINARY(32) NOT NULL DEFAULT x'';
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN split_bytes BIGINT;
ALTER TABLE {{.Prefix}}dead_letter ADD COLUMN delivery LONGBLOB;
SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.columns
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}dead_letter' AND column_name = 'error_head'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}dead_letter
        ADD COLUMN topic_head VARBINARY(256) AS (substr(topic, 1, 256)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */,
        ADD COLUMN error_head VARBINARY(512) AS (substr(last_error, 1, 512)) VIRTUAL /*!80023 INVISIBLE */ /*M! INVISIBLE */');
PREPARE oncemill_alter FROM @oncemill_alter;
EXECUTE oncemill_alter;
DEALLOCATE PREPARE oncemill_alter;
SET @oncemill_alter = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}dead_letter' AND index_name = '{{.Prefix}}dead_letter_heads'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}dead_letter
        /*!80000 ADD KEY {{.Prefix}}dead_letter_heads (consumer, id, biz_id, topic_head, error_head, reason, attempts, replaying, created_at), LOCK=NONE */');
PREPARE oncemill_alter FROM @oncemill_alter;
EXECUTE oncemill_alter;
DEALLOCATE PREPARE oncemill_alter;
SET SESSION lock_wait_timeout = @oncemill_lock_wait, sql_mode = @oncemill_sql_mode;
CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter_part (
    letter_key VARBINARY(32) NOT NULL,
    part       BIGINT NOT NULL,
    field      VARBINARY(16) NOT NULL,
    content    LONGBLOB NOT NULL,
    PRIMARY KEY (letter_key, part)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
