-- Format 2. The body of each new record begins with its format: see body.rs.

-- The release that wrote format 1 checks the format only when it connects. It does begin each of its writes by
-- updating this column, so under a new name the column stops every instance of it that is still connected.
ALTER TABLE sendonce RENAME COLUMN synchronous TO waits_for_standby;

-- Whose wallet each lane is: see wallets.rs. `org` is that of its newest intent, or the one it was moved to since.
ALTER TABLE lanes ADD COLUMN org TEXT;
-- Its name in the configuration, and whether that name has since been given to another address on its chain.
ALTER TABLE lanes ADD COLUMN wallet_name TEXT;
ALTER TABLE lanes ADD COLUMN replaced BIGINT NOT NULL DEFAULT 0;

-- The keys that `from_org` used on a lane are bound for the `heir` too, since the wallet has moved there.
CREATE TABLE inherited_keys (
    heir BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    from_org BIGINT NOT NULL,
    PRIMARY KEY (heir, lane, from_org)
) {clustered};
