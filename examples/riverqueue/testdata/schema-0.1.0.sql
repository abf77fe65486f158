-- The key and its first use belong to this record, not to a job: jobs can be enqueued again, and are deleted in time.
CREATE TABLE IF NOT EXISTS checks (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_name       text NOT NULL,
    content         bytea NOT NULL,
    idempotency_key text NOT NULL UNIQUE,
    key_first_used  timestamptz,
    analysis_id     text,
    state           text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'done', 'needs_review')),
    result          json,
    problem         text
);
