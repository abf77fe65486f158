CREATE TABLE public.checks (
    id bigint NOT NULL,
    file_name text NOT NULL,
    content bytea NOT NULL,
    idempotency_key text NOT NULL,
    handed_over_first_used timestamp with time zone,
    analysis_id text,
    state text DEFAULT 'pending'::text NOT NULL,
    result json,
    problem text,
    sample json,
    CONSTRAINT checks_state_check CHECK ((state = ANY (ARRAY['pending'::text, 'sampled'::text, 'done'::text, 'needs_review'::text])))
);
ALTER TABLE public.checks ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.checks_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.fileverity_journal (
    name text NOT NULL,
    state text NOT NULL,
    first_used timestamp with time zone NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    record text NOT NULL,
    answer bytea
);
CREATE TABLE public.fileverity_journal_format (
    version integer NOT NULL
);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (1, 'finished', '\x70686f746f206f662066696e6973686564', 'dabdf015-8fae-429c-b7ca-079861e2c1c2', '2027-01-04 17:41:15.240439+00', 'analysis_000002', 'done', '{"file":"file_000001","id":"analysis_000002","model":"fvimg-2","sample":true,"status":"completed"}', NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (2, 'waiting', '\x70686f746f206f662077616974696e67', '68c83cff-3591-4e28-b98f-e0f0b8942393', '2027-01-04 17:41:15.932198+00', 'analysis_000004', 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (3, 'lost', '\x70686f746f206f66206c6f7374', 'c05a7e65-71e5-4d2f-b295-be68dbdc0c1a', '2027-01-04 17:41:16.375877+00', NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (4, 'lost-twice', '\x70686f746f206f66206c6f73742d7477696365', '1b1d0d65-4bd1-4185-857b-06813e285927', '2027-01-04 17:41:16.825442+00', NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (5, 'queued', '\x70686f746f206f6620717565756564', 'a15167dc-0059-40b5-bc96-bf405bf92855', NULL, NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (6, 'new-finished', '\x70686f746f206f66206e65772d66696e6973686564', '01a2e1ca-8c72-8ede-bc73-366f8ecc22f9', NULL, 'analysis_000010', 'done', '{"file":"file_000009","id":"analysis_000010","model":"fvimg-2","sample":true,"status":"completed"}', NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (7, 'new-waiting', '\x70686f746f206f66206e65772d77616974696e67', '01a2e1ca-8e5a-8a78-bdd3-19ca22facd38', NULL, NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (8, 'new-lost', '\x70686f746f206f66206e65772d6c6f7374', '01a2e1ca-901b-89c5-b923-76b0dd56e601', NULL, NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.checks (id, file_name, content, idempotency_key, handed_over_first_used, analysis_id, state, result, problem, sample) OVERRIDING SYSTEM VALUE VALUES (9, 'new-queued', '\x70686f746f206f66206e65772d717565756564', '01a2e1ca-934a-813d-be8a-16b405afd827', NULL, NULL, 'pending', NULL, NULL, NULL);
INSERT INTO public.fileverity_journal (name, state, first_used, id, revision, record, answer) VALUES ('["river-check", "01a2e1ca-8c72-8ede-bc73-366f8ecc22f9"]', 'answered', '2027-01-04 17:41:17.693+00', 'live:fvd1-d67cee02142c8ae5a2a01d46c1ffb5e0ee6afeafa9c806b51c3adfee57d835b8', 6338224923519063280, '{"format":1,"key":"fvd1-d67cee02142c8ae5a2a01d46c1ffb5e0ee6afeafa9c806b51c3adfee57d835b8","route":"/analyses","request":"3f9040d9c941b91ed8361c07eb723fb5abefa97b94aa0c8e9718420bd0d64774","upload":"a12d48862269896155f55bfcd767ea308748adc8df1663351d4db0fae764ef81","file_id":"file_000009","status":201,"request_id":"req_14"}', '\x7b2266696c65223a2266696c655f303030303039222c226964223a22616e616c797369735f303030303130222c226d6f64656c223a226676696d672d32222c22737461747573223a22717565756564227d');
INSERT INTO public.fileverity_journal (name, state, first_used, id, revision, record, answer) VALUES ('["river-check", "01a2e1ca-8e5a-8a78-bdd3-19ca22facd38"]', 'answered', '2027-01-04 17:41:18.155+00', 'live:fvd1-eba2641469d3bf55c568a20895c90b2ec06b563674b371c632af588035eee581', 2446477123766262865, '{"format":1,"key":"fvd1-eba2641469d3bf55c568a20895c90b2ec06b563674b371c632af588035eee581","route":"/analyses","request":"42c9e789ebc50369bdbf0b10fd013316606685f2679276264490812df571a6e5","upload":"414435ecf8262e302f5c4864c5102bcfc4876aec5c1c72a943432354297ed1a6","file_id":"file_000011","status":201,"request_id":"req_17"}', '\x7b2266696c65223a2266696c655f303030303131222c226964223a22616e616c797369735f303030303132222c226d6f64656c223a226676696d672d32222c22737461747573223a2270726f63657373696e67227d');
INSERT INTO public.fileverity_journal (name, state, first_used, id, revision, record, answer) VALUES ('["river-check", "01a2e1ca-901b-89c5-b923-76b0dd56e601"]', 'in_doubt', '2027-01-04 17:41:18.549+00', 'live:fvd1-ea1128281730eaa2d8f7559095c05cce0b2f6cae9a194050e9b2aa6505de3431', 2483153432614645959, '{"format":1,"key":"fvd1-ea1128281730eaa2d8f7559095c05cce0b2f6cae9a194050e9b2aa6505de3431","route":"/analyses","request":"c94c232792cd2a9104510860cc495fc9010bce63102ca3b44d86a33404178ed5","upload":"429e0faf27d0063bec36cc5c0883858346ccdd78825ea71cc637766e00dd3d1b","file_id":"file_000013","doubts":[{"call":"DY27NVYGQDV75","first_used":"2027-01-04T17:41:18.549072277Z"}]}', NULL);
INSERT INTO public.fileverity_journal (name, state, first_used, id, revision, record, answer) VALUES ('["river-check", "1b1d0d65-4bd1-4185-857b-06813e285927"]', 'in_doubt', '2027-01-04 17:41:16.825+00', 'live:fvd1-a298b40d8c8ad8d6c8e6c56cfb101446a3b028db513d95f38e6535af5197060b', 5877929964674584502, '{"format":1,"key":"1b1d0d65-4bd1-4185-857b-06813e285927","handed_over":true,"route":"/analyses","request":"cb94a76e965866d86ab916313ed79adf5657d1d19313c561bbec3260ee81e298","upload":"9a97a8abfbfe1cd311bdd34ecd27b4b157830cef618d84ed889a999790413a8c","file_id":"file_000007","doubts":[{"first_used":"2027-01-04T17:41:16.825442Z"},{"call":"GC575LFUMUODH","first_used":"2027-01-04T17:41:18.966916409Z"}]}', NULL);
INSERT INTO public.fileverity_journal_format (version) VALUES (1);
SELECT pg_catalog.setval('public.checks_id_seq', 9, true);
ALTER TABLE ONLY public.checks
    ADD CONSTRAINT checks_idempotency_key_key UNIQUE (idempotency_key);
ALTER TABLE ONLY public.checks
    ADD CONSTRAINT checks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.fileverity_journal_format
    ADD CONSTRAINT fileverity_journal_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.fileverity_journal
    ADD CONSTRAINT fileverity_journal_pkey PRIMARY KEY (id);
CREATE INDEX fileverity_journal_in_doubt ON public.fileverity_journal USING btree (id) WHERE (state = 'in_doubt'::text);
