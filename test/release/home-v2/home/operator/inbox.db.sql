PRAGMA user_version = 1;
CREATE TABLE messages (
       seq INTEGER PRIMARY KEY, key TEXT UNIQUE, at INTEGER NOT NULL, reply_to TEXT, body TEXT NOT NULL,
       is_read INTEGER NOT NULL DEFAULT 0
     );
INSERT INTO messages VALUES (1, '79a4817c-1e1d-4753-9386-d264e37a4ef7', 1798878603587, '0b0e4075-1a92-4c50-a911-0cc37d16fe0c', '{"version":1,"id":"79a4817c-1e1d-4753-9386-d264e37a4ef7","at":"2027-01-02T08:30:03.587Z","space":"main","from":{"id":"local.cfb5ae01cbd148b5a4a9911184895121","name":"ada"},"text":"Result: \"naïve\" ✓","replyTo":"0b0e4075-1a92-4c50-a911-0cc37d16fe0c","task":{"outcome":"done"}}', 1);
INSERT INTO messages VALUES (2, '0a63af4b-0dde-4c19-bc42-fb3cbd8ff482', 1798878604485, '1cf9697d-58e1-42f1-89cf-2f9251f3304b', '{"version":1,"id":"0a63af4b-0dde-4c19-bc42-fb3cbd8ff482","at":"2027-01-02T08:30:04.485Z","space":"main","from":{"id":"local.cfb5ae01cbd148b5a4a9911184895121","name":"ada"},"text":"It cannot be done.","replyTo":"1cf9697d-58e1-42f1-89cf-2f9251f3304b","task":{"outcome":"failed"}}', 1);
INSERT INTO messages VALUES (3, 'parked-9458590456d5f161', 1798878606643, '48277e97-f39c-4193-81a3-d29d5eaa327f', '{"version":1,"id":"parked-9458590456d5f161","at":"2027-01-02T08:30:06.643Z","space":"main","from":{"id":"local.cfb5ae01cbd148b5a4a9911184895121","name":"ada"},"text":"Automatic notice: your message 48277e97-f39c-4193-81a3-d29d5eaa327f was parked unread, and waits for a person. The model''s answers to it were empty. Do not send it again, and do not answer this.","replyTo":"48277e97-f39c-4193-81a3-d29d5eaa327f"}', 1);
INSERT INTO messages VALUES (4, 'parked-fa4308a611333d9a', 1798878607744, 'c77cb92f-30c8-4d92-837b-ac0d6ac657f6', '{"version":1,"id":"parked-fa4308a611333d9a","at":"2027-01-02T08:30:07.744Z","space":"main","from":{"id":"local.cfb5ae01cbd148b5a4a9911184895121","name":"ada"},"text":"Automatic notice: your message c77cb92f-30c8-4d92-837b-ac0d6ac657f6 was parked unread, and waits for a person. The model''s answers to it were empty. Do not send it again, and do not answer this.","replyTo":"c77cb92f-30c8-4d92-837b-ac0d6ac657f6"}', 1);
INSERT INTO messages VALUES (5, 'd6886e8d-0fb1-491b-ab32-1fc23e20895b', 1798878608617, '9c36942c-3b4b-4ae9-8a29-b0a711de1f56', '{"version":1,"id":"d6886e8d-0fb1-491b-ab32-1fc23e20895b","at":"2027-01-02T08:30:08.617Z","space":"main","from":{"id":"local.cfb5ae01cbd148b5a4a9911184895121","name":"ada"},"text":"Which colour?","replyTo":"9c36942c-3b4b-4ae9-8a29-b0a711de1f56","task":{"outcome":"question"}}', 1);
INSERT INTO messages VALUES (6, 'd8c0a9b8-98eb-41b9-839f-6dfdfb8cba18', 1798878616297, NULL, '{"version":1,"id":"d8c0a9b8-98eb-41b9-839f-6dfdfb8cba18","at":"2027-01-02T08:30:16.297Z","space":"main","from":{"id":"local.9e1590d10e65463c82b31b17fae66be4","name":"tester"},"text":"<collected, not yet shown>"}', 0);
INSERT INTO messages VALUES (7, '560fb234-4c2a-4a5d-96d6-278be05c6f89', 1798878619284, 'a4f5a374-41e0-4015-a571-bc818a1a7be9', '{"version":1,"id":"560fb234-4c2a-4a5d-96d6-278be05c6f89","at":"2027-01-02T08:30:19.284Z","space":"main","from":{"id":"local.6e17c9b58d24487f95964f401c76f3ea","name":"di"},"text":"<a plain reply>","replyTo":"a4f5a374-41e0-4015-a571-bc818a1a7be9"}', 1);
CREATE INDEX messages_unread ON messages (seq) WHERE is_read = 0;
CREATE INDEX messages_by_reply ON messages (reply_to) WHERE reply_to IS NOT NULL;
CREATE INDEX messages_by_time ON messages (at);
CREATE TABLE writers (space TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (space, id)) WITHOUT ROWID;
INSERT INTO writers VALUES ('main', 'local.6e17c9b58d24487f95964f401c76f3ea', 'di');
INSERT INTO writers VALUES ('main', 'local.9e1590d10e65463c82b31b17fae66be4', 'tester');
INSERT INTO writers VALUES ('main', 'local.cfb5ae01cbd148b5a4a9911184895121', 'ada');
CREATE TABLE old_inbox (bytes_read INTEGER NOT NULL);
INSERT INTO old_inbox VALUES (0);
