CREATE TABLE IF NOT EXISTS {{.Prefix}}process_run (
    token    INTEGER NOT NULL PRIMARY KEY,
    service  BLOB NOT NULL,
    alive_at INTEGER NOT NULL,
    running  BLOB NOT NULL
) STRICT;
