CREATE TABLE IF NOT EXISTS {{.Prefix}}one_time_token (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    expires_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}one_time_token_expires_at ON {{.Prefix}}one_time_token (expires_at);
