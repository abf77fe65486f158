PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE fileverity_journal (
    name       text NOT NULL,
    state      text NOT NULL,
    first_used text NOT NULL, -- RFC 3339 in UTC, with milliseconds
    id         text PRIMARY KEY,
    revision   integer NOT NULL,
    record     text NOT NULL,
    answer     blob
);
INSERT INTO fileverity_journal VALUES('["claim-photo", "settled"]','answered','2027-01-04T17:40:45.000Z','live:fvd1-13bc0aabbb342a4492240c9934fc62935c4988e2d5009598dd4bffcd687653c1',6267676924021136991,'{"format":1,"key":"fvd1-13bc0aabbb342a4492240c9934fc62935c4988e2d5009598dd4bffcd687653c1","handed_over":true,"route":"/analyses","request":"7d817425033c2bad05a484a43ca74f0572fbf97f487496894d48097d9473dec3","upload":"3f9141346889720e648e42507f9cadb59ca7fd5f8ba7df077b24545ad31692f3","file_id":"file_000005","status":201,"request_id":"req_10"}',X'7b2266696c65223a2266696c655f303030303035222c226964223a22616e616c797369735f303030303036222c226d6f64656c223a226676696d672d32222c22737461747573223a22717565756564227d');
INSERT INTO fileverity_journal VALUES('["claim-photo", "new-finished"]','answered','2027-01-04T17:40:46.525Z','live:fvd1-356bab64df6defaba065f463d8fc7f67235090bc59b12f06fa0cc4873556cec6',8457636230278428540,'{"format":1,"key":"fvd1-356bab64df6defaba065f463d8fc7f67235090bc59b12f06fa0cc4873556cec6","route":"/analyses","request":"3f9040d9c941b91ed8361c07eb723fb5abefa97b94aa0c8e9718420bd0d64774","upload":"a12d48862269896155f55bfcd767ea308748adc8df1663351d4db0fae764ef81","file_id":"file_000009","status":201,"request_id":"req_12"}',X'7b2266696c65223a2266696c655f303030303039222c226964223a22616e616c797369735f303030303130222c226d6f64656c223a226676696d672d32222c22737461747573223a22717565756564227d');
INSERT INTO fileverity_journal VALUES('["claim-photo", "lost-twice"]','in_doubt','2027-01-04T17:40:46.000Z','live:fvd1-eaa289c22ded450fcbcecf0762d473e69cc71b8830fdbf40c5a2916f788c8c73',2531840842627770740,'{"format":1,"key":"fvd1-eaa289c22ded450fcbcecf0762d473e69cc71b8830fdbf40c5a2916f788c8c73","handed_over":true,"route":"/analyses","request":"cb94a76e965866d86ab916313ed79adf5657d1d19313c561bbec3260ee81e298","upload":"9a97a8abfbfe1cd311bdd34ecd27b4b157830cef618d84ed889a999790413a8c","file_id":"file_000007","doubts":[{"first_used":"2027-01-04T17:40:46Z"},{"call":"7JSD6WGZI43CA","first_used":"2027-01-04T17:40:46.626085987Z"}]}',NULL);
INSERT INTO fileverity_journal VALUES('["claim-photo", "new-lost"]','in_doubt','2027-01-04T17:40:46.948Z','live:fvd1-72b2dd9cef549a1e6453279229304be1e4d9cc839cfaa1f3b812ee7f9053da39',7588700254999750261,'{"format":1,"key":"fvd1-72b2dd9cef549a1e6453279229304be1e4d9cc839cfaa1f3b812ee7f9053da39","route":"/analyses","request":"42c9e789ebc50369bdbf0b10fd013316606685f2679276264490812df571a6e5","upload":"429e0faf27d0063bec36cc5c0883858346ccdd78825ea71cc637766e00dd3d1b","file_id":"file_000011","doubts":[{"call":"AZPKWDZP62KBQ","first_used":"2027-01-04T17:40:46.948646351Z"}]}',NULL);
CREATE TABLE fileverity_journal_format (version integer PRIMARY KEY);
INSERT INTO fileverity_journal_format VALUES(1);
CREATE TABLE claims (
	claim_key           text PRIMARY KEY,
	analysis_id         text NOT NULL DEFAULT '',
	imported_sha256     text NOT NULL DEFAULT '',
	imported_first_used text NOT NULL DEFAULT ''
);
INSERT INTO claims VALUES('fvd1-13bc0aabbb342a4492240c9934fc62935c4988e2d5009598dd4bffcd687653c1','analysis_000006','','');
INSERT INTO claims VALUES('fvd1-3ba1bd98561e47dabc81e3380dd187dffe92cedd14e7d804a0c0c2a98d0a6e9e','','3e2a98a9d15c155f670886a546345a9f7201f25fac223fe5b377ac02222a95dc','2027-01-04T17:40:45Z');
INSERT INTO claims VALUES('fvd1-5e03f81a78b67abb1c4120c88ee0b39cf05b5609ea317e14adc531f84de033d9','analysis_000002','aa40a3d61cdf715d7b81a63e32b0a13641ad0fa22a09cccb9d0157851d810fcb','2027-01-04T17:40:45Z');
INSERT INTO claims VALUES('fvd1-eaa289c22ded450fcbcecf0762d473e69cc71b8830fdbf40c5a2916f788c8c73','','e5c20ae0f941be585aa2d054e22f78365a1ec7846af95dd583d1b2dffe5c3921','2027-01-04T17:40:46Z');
INSERT INTO claims VALUES('fvd1-356bab64df6defaba065f463d8fc7f67235090bc59b12f06fa0cc4873556cec6','analysis_000010','','');
CREATE INDEX fileverity_journal_in_doubt ON fileverity_journal (id) WHERE state = 'in_doubt';
COMMIT;
