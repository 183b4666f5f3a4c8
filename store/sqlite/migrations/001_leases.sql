CREATE TABLE IF NOT EXISTS {{.Prefix}}effect_lease (
    entry_key    BLOB NOT NULL PRIMARY KEY,
    consumer     BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    holder       INTEGER NOT NULL,
    fence        INTEGER NOT NULL,
    done         INTEGER NOT NULL,
    held_until   INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}effect_lease_expires_at ON {{.Prefix}}effect_lease (expires_at);
