CREATE TABLE IF NOT EXISTS {{.Prefix}}oncemill_history (
    id           BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    happened_at  BIGINT NOT NULL,
    kind         VARBINARY(32) NOT NULL,
    consumer     VARBINARY(255) NOT NULL,
    topic        LONGBLOB NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    actor        LONGBLOB NOT NULL,
    detail       LONGBLOB NOT NULL,
    attempts     BIGINT NOT NULL,
    class        BIGINT NOT NULL,
    KEY {{.Prefix}}oncemill_history_biz_id (biz_id, consumer),
    KEY {{.Prefix}}oncemill_history_class (class, id),
    KEY {{.Prefix}}oncemill_history_time (happened_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
