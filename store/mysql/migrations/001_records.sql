{{range .Records -}}
CREATE TABLE IF NOT EXISTS {{.Name}} (
    consumer      VARBINARY(255) NOT NULL,
    biz_type      VARBINARY(128) NOT NULL,
    biz_id        VARBINARY(255) NOT NULL,
    execute_time  BIGINT NOT NULL,
    message_id    VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    msg_partition VARBINARY(255) NOT NULL,
    msg_offset    BIGINT NOT NULL,
    fingerprint   VARBINARY(16) NOT NULL,
    token         BIGINT NOT NULL,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    PRIMARY KEY (consumer, biz_type, biz_id, execute_time),
    KEY {{.Name}}_created (created_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;

{{end -}}
CREATE TABLE IF NOT EXISTS {{.Prefix}}idempotent_record_archive (
    id            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    consumer      VARBINARY(255) NOT NULL,
    biz_type      VARBINARY(128) NOT NULL,
    biz_id        VARBINARY(255) NOT NULL,
    execute_time  BIGINT NOT NULL,
    message_id    VARBINARY(255) NOT NULL,
    topic         VARBINARY(255) NOT NULL,
    msg_partition VARBINARY(255) NOT NULL,
    msg_offset    BIGINT NOT NULL,
    fingerprint   VARBINARY(16) NOT NULL,
    token         BIGINT NOT NULL,
    created_at    DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)),
    KEY {{.Prefix}}idempotent_record_archive_biz_id (biz_id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
