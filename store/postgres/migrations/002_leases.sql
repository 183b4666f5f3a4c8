SET LOCAL lock_timeout = '2s';
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint bytea;
