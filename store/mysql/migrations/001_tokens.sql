CREATE TABLE IF NOT EXISTS {{.Prefix}}one_time_token (
    entry_key    VARBINARY(32) NOT NULL PRIMARY KEY,
    expires_at   DATETIME(6) NOT NULL,
    KEY {{.Prefix}}one_time_token_expires_at (expires_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
