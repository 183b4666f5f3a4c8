CREATE TABLE IF NOT EXISTS {{.Prefix}}consumer (
    name         BLOB NOT NULL PRIMARY KEY,
    handler      BLOB NOT NULL,
    topic        BLOB NOT NULL,
    group_name   BLOB NOT NULL,
    service      BLOB NOT NULL,
    state        BLOB NOT NULL,
    merged_into  BLOB NOT NULL,
    intake       INTEGER NOT NULL,
    build        INTEGER NOT NULL,
    dropped_in   INTEGER NOT NULL,
    slowed_until INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    alive_at     INTEGER NOT NULL,
    alive_until  INTEGER NOT NULL,
    applied_at   INTEGER NOT NULL
) STRICT;
