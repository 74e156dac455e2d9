//! Hands one program's news to the writer in batches, so that a flood of it is never in memory all at once.

use std::sync::mpsc;
use std::time::Duration;

use super::{Message, News, Outbox, ProgramId};

/// About 400 kB.
const BATCH: usize = 4096;
/// With this many batches unfinished, the writer is given time to catch up...
const MOST_UNFINISHED: usize = 24;
/// ...but only a few times what a batch of new frames takes it. A slow disk must not hold up the job for long.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Feed {
    pub program: ProgramId,
    outbox: Outbox,
    batch: Vec<News>,
    unfinished: usize,
    /// The writer answers each batch through these.
    done: mpsc::Sender<()>,
    answers: mpsc::Receiver<()>,
}

impl Feed {
    pub(super) fn new(outbox: Outbox, program: ProgramId) -> Self {
        let (done, answers) = mpsc::channel();
        Self { program, outbox, batch: Vec::new(), unfinished: 0, done, answers }
    }

    pub fn push(&mut self, news: News) {
        self.batch.push(news);
        if self.batch.len() == BATCH {
            self.send(false);
            self.batch.reserve(BATCH);
            if self.unfinished > MOST_UNFINISHED && self.answers.recv_timeout(PATIENCE).is_ok() {
                self.unfinished -= 1;
            }
        }
    }

    pub fn extend(&mut self, news: impl IntoIterator<Item = News>) {
        news.into_iter().for_each(|news| self.push(news));
    }

    /// Has all that was pushed written to the file.
    pub fn write(&mut self) {
        self.send(true);
    }

    fn send(&mut self, at_once: bool) {
        let news = std::mem::take(&mut self.batch);
        _ = self.outbox.0.send(Message::News { program: self.program, news, at_once, done: self.done.clone() });
        self.unfinished = self.unfinished + 1 - self.answers.try_iter().count();
    }
}
