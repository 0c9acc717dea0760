-- When a token stops working, if ever.
ALTER TABLE tokens ADD COLUMN expires_at TEXT;
