-- Paths are absolute, and stored as bytes. A state starts with its hash and its kind: see columns.rs.

-- `data` is NULL for content that has a file of its own.
CREATE TABLE contents (hash BLOB NOT NULL UNIQUE, bytes INTEGER NOT NULL, data BLOB) STRICT;

CREATE TABLE usage (bytes INTEGER NOT NULL, pruned INTEGER NOT NULL) STRICT;
INSERT INTO usage VALUES (0, 0);

-- The last state seen of every path. It doubles as the stat cache.
CREATE TABLE known (
    folder BLOB NOT NULL,
    name BLOB NOT NULL,
    inode INTEGER NOT NULL,
    state BLOB NOT NULL,
    PRIMARY KEY (folder, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX known_by_inode ON known (inode);

CREATE TABLE roots (path BLOB PRIMARY KEY, used INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- A run, an undo or a redo. The last two carry the name of the run that they concern.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind INTEGER NOT NULL,
    run TEXT NOT NULL,
    reverts INTEGER,
    workspace BLOB NOT NULL,
    roots BLOB NOT NULL,
    touched INTEGER NOT NULL,
    finished INTEGER NOT NULL
) STRICT;
CREATE INDEX entries_by_run ON entries (run);
CREATE INDEX entries_by_workspace ON entries (workspace);
CREATE INDEX entries_unfinished ON entries (id) WHERE NOT finished;

-- `entry` is NULL for the user's changes, which tell undo whether git has been used since.
-- `path` can be that of a pin: see pins.rs.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    entry INTEGER,
    step INTEGER NOT NULL,
    path BLOB NOT NULL,
    before BLOB,
    after BLOB,
    reverted_by INTEGER
) STRICT;
CREATE INDEX changes_by_entry ON changes (entry);
CREATE INDEX changes_by_path ON changes (path);

-- One row for each tracker. While it is open, unrecorded changes under its roots belong to its step.
CREATE TABLE claims (
    tracker TEXT PRIMARY KEY,
    roots BLOB NOT NULL,
    entry INTEGER,
    step INTEGER NOT NULL,
    open INTEGER NOT NULL,
    boot TEXT,
    lease INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
