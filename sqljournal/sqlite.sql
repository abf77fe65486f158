CREATE TABLE IF NOT EXISTS fileverity_journal (
    name       text NOT NULL,
    state      text NOT NULL,
    first_used text NOT NULL, -- RFC 3339 in UTC, with milliseconds
    id         text PRIMARY KEY,
    revision   integer NOT NULL,
    record     text NOT NULL,
    answer     blob
);
CREATE INDEX IF NOT EXISTS fileverity_journal_in_doubt ON fileverity_journal (id) WHERE state = 'in_doubt';
CREATE TABLE IF NOT EXISTS fileverity_journal_format (version integer PRIMARY KEY);
INSERT INTO fileverity_journal_format SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM fileverity_journal_format);
