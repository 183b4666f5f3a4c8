ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint BLOB;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key BLOB;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer BLOB;
CREATE INDEX IF NOT EXISTS {{.Prefix}}effect_lease_biz_id ON {{.Prefix}}effect_lease (biz_id);
