CREATE TABLE IF NOT EXISTS {{.Prefix}}oncemill_meta (
    name  text NOT NULL PRIMARY KEY,
    value bigint NOT NULL
);
