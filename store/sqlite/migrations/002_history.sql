CREATE TABLE IF NOT EXISTS {{.Prefix}}oncemill_history (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    happened_at  INTEGER NOT NULL,
    kind         BLOB NOT NULL,
    consumer     BLOB NOT NULL,
    topic        BLOB NOT NULL,
    biz_type     BLOB NOT NULL,
    biz_id       BLOB NOT NULL,
    execute_time INTEGER NOT NULL,
    actor        BLOB NOT NULL,
    detail       BLOB NOT NULL,
    attempts     INTEGER NOT NULL,
    class        INTEGER NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS {{.Prefix}}oncemill_history_biz_id ON {{.Prefix}}oncemill_history (biz_id, consumer);
CREATE INDEX IF NOT EXISTS {{.Prefix}}oncemill_history_time ON {{.Prefix}}oncemill_history (happened_at);
CREATE INDEX IF NOT EXISTS {{.Prefix}}oncemill_history_class ON {{.Prefix}}oncemill_history (class, id);
