SET LOCAL lock_timeout = '2s';
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint bytea;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key bytea;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer bytea;
CREATE INDEX IF NOT EXISTS {{.Prefix}}effect_lease_biz_id ON {{.Prefix}}effect_lease (biz_id);
