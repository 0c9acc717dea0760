ALTER TABLE streams ADD COLUMN retain TEXT;
ALTER TABLE streams ADD COLUMN renamed_from TEXT;
