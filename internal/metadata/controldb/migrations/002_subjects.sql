ALTER TABLE streams ADD COLUMN subjects TEXT;
