CREATE TABLE IF NOT EXISTS {{.Prefix}}dead_letter (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    letter_key   BLOB NOT NULL UNIQUE,
    consumer     BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    message_id   BLOB NOT NULL,
    topic        BLOB NOT NULL,
    metadata     BLOB NOT NULL,
    payload      BLOB NOT NULL,
    last_error   BLOB NOT NULL,
    attempts     INTEGER NOT NULL,
    replaying    INTEGER NOT NULL DEFAULT 0,
    created_at   INTEGER NOT NULL DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}dead_letter_biz_id ON {{.Prefix}}dead_letter (biz_id);
