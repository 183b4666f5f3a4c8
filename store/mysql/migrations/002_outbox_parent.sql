SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;
{{/* Early versions of MySQL 8.0 take created_at's default for a zero date, and refuse to alter its table. */ -}}
SET @oncemill_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES';
ALTER TABLE {{.Prefix}}outbox_message ADD COLUMN parent BIGINT;
SET @oncemill_add_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}outbox_message' AND index_name = '{{.Prefix}}outbox_message_parent'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}outbox_message ADD KEY {{.Prefix}}outbox_message_parent (parent), LOCK=NONE');
PREPARE oncemill_add_index FROM @oncemill_add_index;
EXECUTE oncemill_add_index;
DEALLOCATE PREPARE oncemill_add_index;
SET SESSION lock_wait_timeout = @oncemill_lock_wait, sql_mode = @oncemill_sql_mode;
