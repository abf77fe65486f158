-- A check is an intent, named by its idempotency_key. It is not a job: jobs can be enqueued again, and are deleted in time.
CREATE TABLE IF NOT EXISTS checks (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file_name       text NOT NULL,
    content         bytea NOT NULL,
    idempotency_key text NOT NULL UNIQUE,
    analysis_id     text,
    state           text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'sampled', 'done', 'needs_review')),
    result          json,
    sample          json, -- what a test key got, which is no result
    problem         text
);
