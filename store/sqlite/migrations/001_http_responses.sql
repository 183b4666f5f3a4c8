CREATE TABLE IF NOT EXISTS {{.Prefix}}http_response (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    token        INTEGER NOT NULL,
    fingerprint  BLOB NOT NULL,
    status       INTEGER NOT NULL,
    header       BLOB NOT NULL,
    body         BLOB NOT NULL,
    expires_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}http_response_expires_at ON {{.Prefix}}http_response (expires_at);
