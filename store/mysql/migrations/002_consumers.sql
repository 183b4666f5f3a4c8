CREATE TABLE IF NOT EXISTS {{.Prefix}}consumer (
    name         VARBINARY(255) NOT NULL PRIMARY KEY,
    handler      BLOB NOT NULL,
    topic        BLOB NOT NULL,
    group_name   BLOB NOT NULL,
    service      VARBINARY(255) NOT NULL,
    state        VARBINARY(255) NOT NULL,
    merged_into  VARBINARY(255) NOT NULL,
    intake       BIGINT NOT NULL,
    build        BIGINT NOT NULL,
    dropped_in   BIGINT NOT NULL,
    slowed_until BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    alive_at     BIGINT NOT NULL,
    alive_until  BIGINT NOT NULL,
    applied_at   BIGINT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
