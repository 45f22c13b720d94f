-- Every integer is a BIGINT, and a flag is 0 or 1. An org, wallet or recipient is 64 bits of its hash.

CREATE TABLE sendonce (
    format BIGINT NOT NULL,
    credentials_version BIGINT NOT NULL DEFAULT 0,
    -- A move to PostgreSQL: its id in both journals; in the file, where to and whether it has ended.
    move_id TEXT,
    moved_to TEXT,
    move_ended BIGINT NOT NULL DEFAULT 0,
    -- The PostgreSQL server that last held the journal, and whether its commits waited for a standby.
    cluster TEXT NOT NULL DEFAULT '',
    timeline TEXT NOT NULL DEFAULT '',
    started TEXT NOT NULL DEFAULT '',
    synchronous BIGINT NOT NULL DEFAULT 0
);
INSERT INTO sendonce (format) VALUES (1);

CREATE TABLE lanes (
    id {serial},
    chain TEXT NOT NULL,
    address TEXT NOT NULL,
    holder TEXT,
    epoch BIGINT NOT NULL DEFAULT 0,
    token BIGINT NOT NULL DEFAULT 0,
    commits BIGINT NOT NULL DEFAULT 0,
    intents BIGINT NOT NULL DEFAULT 0,
    entries BIGINT NOT NULL DEFAULT 0,
    compared BIGINT NOT NULL DEFAULT 0,
    paused BIGINT NOT NULL DEFAULT 0,
    suspect TEXT,
    summary TEXT NOT NULL DEFAULT '{}',
    UNIQUE (chain, address)
);

CREATE TABLE intents (
    seq {serial},
    lane BIGINT NOT NULL,
    number BIGINT NOT NULL,
    org BIGINT NOT NULL,
    wallet BIGINT NOT NULL,
    recipient BIGINT NOT NULL,
    checksum BIGINT NOT NULL,
    id {bytes} NOT NULL,
    key {bytes},
    body {bytes} NOT NULL
);
CREATE UNIQUE INDEX intents_by_id ON intents (id);
CREATE UNIQUE INDEX one_intent_per_key ON intents (org, key) WHERE key IS NOT NULL;
CREATE INDEX intents_by_org ON intents (org {then_order});
CREATE INDEX intents_by_wallet ON intents (wallet {then_order});
CREATE INDEX intents_by_recipient ON intents (recipient {then_order});

-- kind: 0 of an execution or a slot, 1 retried or closed, 2 of the lane, 3 a memo, 4 a whole memo.
CREATE TABLE entries (
    seq {serial},
    lane BIGINT NOT NULL,
    number BIGINT NOT NULL,
    at BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    checksum BIGINT NOT NULL,
    slot BIGINT,
    execution {bytes},
    body {bytes} NOT NULL
);
CREATE INDEX entries_by_slot ON entries (lane, slot) WHERE slot IS NOT NULL;
CREATE INDEX entries_by_execution ON entries (execution) WHERE execution IS NOT NULL;
CREATE INDEX entries_of_lanes ON entries (lane, kind, number) WHERE kind > 1;
CREATE UNIQUE INDEX one_retry_or_close ON entries (execution) WHERE kind = 1;

CREATE TABLE executions (
    seq {integer} PRIMARY KEY,
    lane BIGINT NOT NULL,
    org BIGINT NOT NULL,
    state BIGINT NOT NULL,
    open BIGINT NOT NULL
);
CREATE INDEX executions_by_state ON executions (org, state {then_order});
CREATE INDEX open_executions ON executions (lane {then_seq}) WHERE open = 1;

CREATE TABLE bindings (
    seq {integer} PRIMARY KEY,
    lane BIGINT NOT NULL,
    slot BIGINT NOT NULL
);
CREATE INDEX bindings_by_slot ON bindings (lane, slot);

CREATE TABLE slots (
    lane BIGINT NOT NULL,
    slot BIGINT NOT NULL,
    open BIGINT NOT NULL,
    pinned {bytes},
    PRIMARY KEY (lane, slot)
) {clustered};
CREATE UNIQUE INDEX one_slot_per_outpoint ON slots (lane, pinned) WHERE pinned IS NOT NULL;
CREATE INDEX open_slots ON slots (lane, open, slot) WHERE open = 1;

-- The first half of a transaction's hash, and the slot that it belongs to (0) or the intent whose guard it set (1).
CREATE TABLE hashes (
    lane BIGINT NOT NULL,
    guard BIGINT NOT NULL,
    subject BIGINT NOT NULL,
    hash {bytes} NOT NULL,
    PRIMARY KEY (hash, lane, guard, subject)
) {clustered};

CREATE TABLE tallies (
    name TEXT NOT NULL,
    bucket BIGINT NOT NULL,
    total {bytes} NOT NULL,
    PRIMARY KEY (name, bucket)
) {clustered};

-- By lane as well, so that the lane's lock covers its rows.
CREATE TABLE activity (
    org BIGINT NOT NULL,
    span BIGINT NOT NULL,
    start BIGINT NOT NULL,
    lane BIGINT NOT NULL,
    accepted BIGINT NOT NULL,
    confirmed BIGINT NOT NULL,
    waited BIGINT NOT NULL,
    PRIMARY KEY (org, span, start, lane)
) {clustered};

-- How far each past lease got.
CREATE TABLE tenures (
    token {integer} PRIMARY KEY,
    commits BIGINT NOT NULL
);

CREATE TABLE instances (
    holder TEXT PRIMARY KEY,
    expires BIGINT NOT NULL,
    lanes TEXT NOT NULL DEFAULT '[]'
);

CREATE TABLE commands (
    seq {serial} {never_reused},
    lane BIGINT NOT NULL,
    answered BIGINT NOT NULL DEFAULT 0,
    refusal TEXT,
    body TEXT NOT NULL
);
CREATE INDEX unanswered_commands ON commands (lane {then_seq}) WHERE answered = 0;

CREATE TABLE credentials (
    id TEXT PRIMARY KEY,
    secret_hash {bytes} NOT NULL UNIQUE,
    revoked_at BIGINT,
    body TEXT NOT NULL
);

CREATE TABLE deliveries (
    seq {serial},
    due BIGINT NOT NULL,
    tries BIGINT NOT NULL DEFAULT 0,
    id TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX deliveries_by_id ON deliveries (id);
CREATE INDEX due_deliveries ON deliveries (endpoint, due {then_seq});
