SET @oncemill_lock_wait = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 2;
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN fingerprint VARBINARY(16);
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN first_key VARBINARY(32);
ALTER TABLE {{.Prefix}}effect_lease ADD COLUMN answer MEDIUMBLOB;
SET @oncemill_add_index = IF(
    EXISTS (SELECT 1 FROM information_schema.statistics
            WHERE table_schema = DATABASE() AND table_name = '{{.Prefix}}effect_lease' AND index_name = '{{.Prefix}}effect_lease_biz_id'),
    'DO 0',
    'ALTER TABLE {{.Prefix}}effect_lease ADD KEY {{.Prefix}}effect_lease_biz_id (biz_id), LOCK=NONE');
PREPARE oncemill_add_index FROM @oncemill_add_index;
EXECUTE oncemill_add_index;
DEALLOCATE PREPARE oncemill_add_index;
SET SESSION lock_wait_timeout = @oncemill_lock_wait;
