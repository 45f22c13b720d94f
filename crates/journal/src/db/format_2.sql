-- Format 2. The body of each new record begins with its format: see body.rs.

-- The release that wrote format 1 checks the format only when it connects. It does begin each of its writes by
-- updating this column, so under a new name the column stops every instance of it that is still connected.
ALTER TABLE sendonce RENAME COLUMN synchronous TO waits_for_standby;
