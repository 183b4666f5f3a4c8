SET LOCAL lock_timeout = '2s';
ALTER TABLE {{.Prefix}}outbox_message ADD COLUMN parent bigint;
CREATE INDEX IF NOT EXISTS {{.Prefix}}outbox_message_parent ON {{.Prefix}}outbox_message (parent) WHERE parent IS NOT NULL;
