CREATE TABLE IF NOT EXISTS {{.Prefix}}http_response (
    entry_key    bytea NOT NULL PRIMARY KEY,
    token        bigint NOT NULL,
    fingerprint  bytea NOT NULL,
    status       bigint NOT NULL,
    header       bytea NOT NULL,
    body         bytea NOT NULL,
    expires_at   timestamptz NOT NULL
);
CREATE INDEX IF NOT EXISTS {{.Prefix}}http_response_expires_at ON {{.Prefix}}http_response (expires_at);
