-- This brings a table of release 0.1.0 up to date, and leaves any other alone.
-- Renaming the column stops any worker of that release which is still running, since it would not see the journal.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('checks') AND attname = 'key_first_used') THEN
        ALTER TABLE checks RENAME key_first_used TO handed_over_first_used;
        ALTER TABLE checks
            ADD COLUMN sample json,
            DROP CONSTRAINT checks_state_check,
            ADD CONSTRAINT checks_state_check CHECK (state IN ('pending', 'sampled', 'done', 'needs_review'));
    END IF;
EXCEPTION WHEN undefined_column THEN NULL; -- another process has just done it
END $$;
