//! Checking contents against their digests on a second thread, while the first reads rows and builds the tree.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::{mem, panic, thread};

use xr_protocol::{Context, Result};

use super::header::{Salt, content_digest};
use super::merkle::Hash;

/// Large enough that handing one over costs little, and small enough to stay in the processor's cache.
const BATCH_BYTES: usize = 1 << 18;
const QUEUED_BATCHES: usize = 8;

pub struct Contents {
    batch: Batch,
    checker: SyncSender<Batch>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// Each entry's position, salt, digest, and the length of its part of `bytes`.
    entries: Vec<(u64, Salt, Hash, usize)>,
}

impl Contents {
    /// Returns what `read` returns, and the first entry whose content does not match.
    pub fn check<T>(read: impl FnOnce(&mut Self) -> T) -> Result<(T, Option<u64>)> {
        let (checker, batches) = sync_channel::<Batch>(QUEUED_BATCHES);
        let check = move || batches.iter().find_map(|batch| batch.first_altered());
        let thread = thread::Builder::new().spawn(check).cannot("start a thread")?;
        let mut contents = Self { batch: Batch::default(), checker };
        let value = read(&mut contents);
        contents.hand_over();
        drop(contents);
        Ok((value, thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))))
    }

    pub fn push(&mut self, seq: u64, salt: Salt, content: &[u8], digest: Hash) {
        if self.batch.bytes.len() + content.len() > BATCH_BYTES {
            self.hand_over();
            self.batch.bytes.reserve(BATCH_BYTES);
        }
        self.batch.bytes.extend_from_slice(content);
        self.batch.entries.push((seq, salt, digest, content.len()));
    }

    fn hand_over(&mut self) {
        // The checker leaves early only when it has found a fault.
        let _ = self.checker.send(mem::take(&mut self.batch));
    }
}

impl Batch {
    fn first_altered(&self) -> Option<u64> {
        let mut end = 0;
        self.entries.iter().find_map(|(seq, salt, digest, length)| {
            end += length;
            (content_digest(salt, &self.bytes[end - length..end]) != *digest).then_some(*seq)
        })
    }
}
