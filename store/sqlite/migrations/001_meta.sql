CREATE TABLE IF NOT EXISTS {{.Prefix}}oncemill_meta (
    name  TEXT NOT NULL PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT;
