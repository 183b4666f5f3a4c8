CREATE TABLE IF NOT EXISTS {{.Prefix}}one_time_token (
    entry_key    bytea NOT NULL PRIMARY KEY,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS {{.Prefix}}one_time_token_expires_at ON {{.Prefix}}one_time_token (expires_at);
