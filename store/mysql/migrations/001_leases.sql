CREATE TABLE IF NOT EXISTS {{.Prefix}}effect_lease (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    consumer     VARBINARY(255) NOT NULL,
    biz_type     VARBINARY(128) NOT NULL,
    biz_id       VARBINARY(255) NOT NULL,
    execute_time BIGINT NOT NULL,
    holder       BIGINT NOT NULL,
    fence        BIGINT NOT NULL,
    done         BIGINT NOT NULL,
    held_until   DATETIME(6) NOT NULL,
    expires_at   DATETIME(6) NOT NULL,
    KEY {{.Prefix}}effect_lease_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
