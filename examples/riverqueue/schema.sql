-- A check is an intent, named by its idempotency_key. It is not a job: jobs can be enqueued again, and are deleted in time.
CREATE TABLE IF NOT EXISTS checks (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_name       text NOT NULL,
    content         bytea NOT NULL,
    idempotency_key text NOT NULL UNIQUE,
    analysis_id     text,
    state           text NOT NULL DEFAULT 'pending',
    result          json,
    problem         text
);

-- Release 0.1.0 sent idempotency_key itself, and kept its first use in key_first_used. Renaming that column stops
-- any worker of that release which is still running, since it would not see the journal.
DO $$ BEGIN
    ALTER TABLE checks RENAME key_first_used TO handed_over_first_used;
EXCEPTION WHEN undefined_column THEN NULL;
END $$;

ALTER TABLE checks
    ADD COLUMN IF NOT EXISTS handed_over_first_used timestamptz,
    ADD COLUMN IF NOT EXISTS sample json, -- what a test key got, which is no result
    DROP CONSTRAINT IF EXISTS checks_state_check,
    ADD CONSTRAINT checks_state_check CHECK (state IN ('pending', 'sampled', 'done', 'needs_review'));
