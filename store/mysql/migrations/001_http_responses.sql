CREATE TABLE IF NOT EXISTS {{.Prefix}}http_response (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    token        BIGINT NOT NULL,
    fingerprint  VARBINARY(32) NOT NULL,
    status       BIGINT NOT NULL,
    header       LONGBLOB NOT NULL,
    body         LONGBLOB NOT NULL,
    expires_at   DATETIME(6) NOT NULL,
    KEY {{.Prefix}}http_response_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
