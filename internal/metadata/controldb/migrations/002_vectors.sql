ALTER TABLE streams ADD COLUMN deletion_vectors INTEGER;
