SET LOCAL lock_timeout = '2s';
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint bytea;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key bytea;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer bytea;
