CREATE TABLE public.checks (
    id bigint NOT NULL,
    file_name text NOT NULL,
    content bytea NOT NULL,
    idempotency_key text NOT NULL,
    key_first_used timestamp with time zone,
    analysis_id text,
    state text DEFAULT 'pending'::text NOT NULL,
    result json,
    problem text,
    CONSTRAINT checks_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'done'::text, 'needs_review'::text])))
);
ALTER TABLE public.checks ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.checks_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.checks (id, file_name, content, idempotency_key, key_first_used, analysis_id, state, result, problem) OVERRIDING SYSTEM VALUE VALUES (1, 'finished', '\x70686f746f206f662066696e6973686564', 'dabdf015-8fae-429c-b7ca-079861e2c1c2', '2027-01-04 17:41:15.240439+00', 'analysis_000002', 'done', '{"file":"file_000001","id":"analysis_000002","model":"fvimg-2","sample":true,"status":"completed"}', NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, key_first_used, analysis_id, state, result, problem) OVERRIDING SYSTEM VALUE VALUES (2, 'waiting', '\x70686f746f206f662077616974696e67', '68c83cff-3591-4e28-b98f-e0f0b8942393', '2027-01-04 17:41:15.932198+00', 'analysis_000004', 'pending', NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, key_first_used, analysis_id, state, result, problem) OVERRIDING SYSTEM VALUE VALUES (3, 'lost', '\x70686f746f206f66206c6f7374', 'c05a7e65-71e5-4d2f-b295-be68dbdc0c1a', '2027-01-04 17:41:16.375877+00', NULL, 'pending', NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, key_first_used, analysis_id, state, result, problem) OVERRIDING SYSTEM VALUE VALUES (4, 'lost-twice', '\x70686f746f206f66206c6f73742d7477696365', '1b1d0d65-4bd1-4185-857b-06813e285927', '2027-01-04 17:41:16.825442+00', NULL, 'pending', NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, key_first_used, analysis_id, state, result, problem) OVERRIDING SYSTEM VALUE VALUES (5, 'queued', '\x70686f746f206f6620717565756564', 'a15167dc-0059-40b5-bc96-bf405bf92855', NULL, NULL, 'pending', NULL, NULL);
SELECT pg_catalog.setval('public.checks_id_seq', 5, true);
ALTER TABLE ONLY public.checks
    ADD CONSTRAINT checks_idempotency_key_key UNIQUE (idempotency_key);
ALTER TABLE ONLY public.checks
    ADD CONSTRAINT checks_pkey PRIMARY KEY (id);
