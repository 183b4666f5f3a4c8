CREATE TABLE IF NOT EXISTS {{.Prefix}}process_run (
    token    bigint NOT NULL PRIMARY KEY,
    service  bytea NOT NULL,
    alive_at bigint NOT NULL,
    running  bytea NOT NULL
);
