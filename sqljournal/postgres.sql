CREATE TABLE IF NOT EXISTS fileverity_journal (
    name       text NOT NULL,
    state      text NOT NULL,
    first_used timestamptz NOT NULL,
    id         text COLLATE "C" PRIMARY KEY,
    revision   bigint NOT NULL,
    record     text NOT NULL,
    answer     bytea
);
CREATE INDEX IF NOT EXISTS fileverity_journal_in_doubt ON fileverity_journal (id) WHERE state = 'in_doubt';
CREATE TABLE IF NOT EXISTS fileverity_journal_format (version integer PRIMARY KEY);
INSERT INTO fileverity_journal_format SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM fileverity_journal_format);
