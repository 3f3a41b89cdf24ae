-- PostgreSQL: gives the tables that a migration has made the owner and the grants of the old ones.
-- Otherwise an administrator's `evhost pause` would lock the service out of its own state.
local COPY = [[
  DO $$ DECLARE old pg_class; new pg_class; given record; BEGIN
    SELECT * INTO old FROM pg_class WHERE oid = 'evhost_old_jobs'::regclass;
    FOR new IN SELECT * FROM pg_class
      WHERE relnamespace = old.relnamespace AND xmin::text = (txid_current() % 4294967296)::text
        AND (relkind = 'r' OR relname IN ('evhost_run_ids', 'evhost_job_ids'))
    LOOP
      IF new.relowner <> old.relowner THEN
        EXECUTE format('ALTER TABLE %I OWNER TO %s', new.relname, old.relowner::regrole);
      END IF;
      FOR given IN SELECT * FROM aclexplode(old.relacl)
        WHERE new.relkind = 'r' OR privilege_type = 'INSERT'
      LOOP
        EXECUTE format('GRANT %s ON %I TO %s',
          CASE new.relkind WHEN 'r' THEN given.privilege_type ELSE 'USAGE' END, new.relname,
          CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
      END LOOP;
    END LOOP;
  END $$]]

---@param db evhost.storage.Database
return function(db)
  db:execute(COPY)
end
