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

-- What the lists filter by and the books sum: see openings.rs. Amounts are decimal digits, and null for none.
ALTER TABLE executions ADD COLUMN at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE executions ADD COLUMN token BIGINT;
ALTER TABLE executions ADD COLUMN token_amount TEXT;
ALTER TABLE executions ADD COLUMN coin_amount TEXT;
ALTER TABLE executions ADD COLUMN label TEXT;
ALTER TABLE executions ADD COLUMN retried_key {bytes};
ALTER TABLE executions ADD COLUMN executed BIGINT;
ALTER TABLE executions ADD COLUMN sent_coin BIGINT NOT NULL DEFAULT 0;
ALTER TABLE executions ADD COLUMN fee TEXT;
-- 0 for none, 1 once it has been retried, 2 once it has been closed.
ALTER TABLE executions ADD COLUMN follow_up BIGINT NOT NULL DEFAULT 0;
ALTER TABLE executions ADD COLUMN unpaid BIGINT NOT NULL DEFAULT 0;
CREATE INDEX unpaid_executions ON executions (org {then_order}) WHERE unpaid = 1 AND follow_up = 0;
CREATE INDEX retries_by_key ON executions (org, retried_key) WHERE retried_key IS NOT NULL;

-- The intents that have each credential, chain, asset, batch, reference or word of a reference: see terms.rs.
CREATE TABLE terms (
    term BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    PRIMARY KEY (term, seq)
) {clustered};

-- The range of the intents that were accepted in each hour. By lane as well, so that the lane's lock covers its rows.
CREATE TABLE hours (
    start BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    PRIMARY KEY (start, lane)
) {clustered};

-- The earlier secrets of rotated credentials, and the end of their grace.
CREATE TABLE retired_secrets (
    secret_hash {bytes} PRIMARY KEY,
    credential TEXT NOT NULL,
    ends BIGINT NOT NULL
);

CREATE TABLE key_events (
    seq {serial},
    body TEXT NOT NULL
);

-- A credential that repeated another's request under this idempotency key may follow that work.
CREATE TABLE replays (
    credential TEXT NOT NULL,
    key {bytes} NOT NULL,
    PRIMARY KEY (credential, key)
) {clustered};

CREATE TABLE sessions (
    token_hash {bytes} PRIMARY KEY,
    secret_hash {bytes} NOT NULL,
    expires BIGINT NOT NULL
);
