-- `salt` and `content` are the erasable part of an entry. `nodes` holds the Merkle subtrees that end at the entry,
-- smallest first, so it starts with the entry's own hash.
CREATE TABLE log (
    seq     INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    run     TEXT,
    kind    TEXT NOT NULL,
    digest  BLOB NOT NULL,
    nodes   BLOB NOT NULL,
    salt    BLOB,
    content TEXT
) STRICT;
CREATE INDEX log_by_run ON log (run) WHERE run IS NOT NULL;

-- The signed end of the log, and all that an append needs. Entries cut off the end therefore leave a lasting gap.
CREATE TABLE head (
    id        INTEGER PRIMARY KEY CHECK (id = 1),
    size      INTEGER NOT NULL,
    last      BLOB NOT NULL,
    frontier  BLOB NOT NULL,
    signer    BLOB NOT NULL,
    signature BLOB NOT NULL
) STRICT;

-- An index over the log. `start` is the position of the run's first entry; `status` is null while it runs.
CREATE TABLE runs (
    start        INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    workspace    TEXT NOT NULL,
    conversation TEXT NOT NULL,
    parent       TEXT,
    parent_step  INTEGER,
    untrusted    INTEGER NOT NULL,
    status       TEXT,
    cost         INTEGER NOT NULL DEFAULT 0,
    estimated    INTEGER NOT NULL DEFAULT 0,
    tokens       INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX runs_by_workspace ON runs (workspace);
CREATE INDEX runs_unfinished ON runs (id) WHERE status IS NULL;

-- Money is in units of 1e-10 dollars. A hold's row lasts until it is settled; `seq` is its entry in the log.
CREATE TABLE holds (
    seq    INTEGER PRIMARY KEY,
    run    TEXT NOT NULL,
    day    TEXT NOT NULL,
    model  TEXT NOT NULL,
    usd    INTEGER NOT NULL,
    tokens INTEGER NOT NULL
) STRICT;

-- What counts against the daily and monthly caps. A period is YYYY-MM-DD or YYYY-MM.
CREATE TABLE periods (period TEXT PRIMARY KEY, spent INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- What reports show. A budget reset leaves it alone.
CREATE TABLE spend (
    day       TEXT NOT NULL,
    model     TEXT NOT NULL,
    workspace TEXT NOT NULL,
    requests  INTEGER NOT NULL,
    cost      INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    saved     INTEGER NOT NULL,
    input     INTEGER NOT NULL,
    cached    INTEGER NOT NULL,
    output    INTEGER NOT NULL,
    PRIMARY KEY (day, model, workspace)
) STRICT, WITHOUT ROWID;

CREATE TABLE blocked_models (model TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

CREATE TABLE grants (scope TEXT NOT NULL, granted TEXT NOT NULL, PRIMARY KEY (scope, granted)) STRICT, WITHOUT ROWID;
