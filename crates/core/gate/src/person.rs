//! Whoever started the run, as the gate sees them: told of events, asked questions, and able to interrupt.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use xr_protocol::{Answer, Event, Question, Role};

use crate::Stop;
use crate::scope::lock;

/// Never reused, so that a late answer cannot land on a later question.
static NEXT_QUESTION: AtomicU64 = AtomicU64::new(1);

pub struct Person {
    events: UnboundedSender<Event>,
    role: Role,
    /// They passed `--yes`.
    pub yes: bool,
    interrupt: CancellationToken,
    /// Held while a question is open, so that there is one at a time.
    attention: tokio::sync::Mutex<()>,
    open: Mutex<Option<(u64, oneshot::Sender<Answer>)>>,
}

impl Person {
    pub fn new(events: UnboundedSender<Event>, role: Role, yes: bool) -> Self {
        Self {
            events,
            role,
            yes,
            interrupt: CancellationToken::new(),
            attention: Default::default(),
            open: Mutex::default(),
        }
    }

    pub fn is_present(&self) -> bool {
        self.role == Role::Approver
    }

    pub fn tell(&self, event: Event) {
        if self.events.send(event).is_err() {
            self.interrupt();
        }
    }

    /// Reports each thousandth of a long job.
    pub(crate) fn progress(&self, label: &str) -> impl FnMut(xr_infer::Progress) + Send + use<> {
        let (events, label, mut shown) = (self.events.clone(), label.to_owned(), None);
        move |xr_infer::Progress { done, total }| {
            let part = Some(done * 1000 / total.max(1));
            if std::mem::replace(&mut shown, part) != part {
                let _ = events.send(Event::Progress { label: label.clone(), done, total });
            }
        }
    }

    pub fn interrupt(&self) {
        self.interrupt.cancel();
    }

    /// The first answer to the open question wins, and any other is ignored.
    pub fn answer(&self, question: u64, answer: Answer) {
        if let Some((_, waiting)) = lock(&self.open).take_if(|(id, _)| *id == question) {
            let _ = waiting.send(answer);
        }
    }

    /// With nobody there, the answer is no.
    pub async fn ask(&self, question: Question) -> Result<Answer, Stop> {
        if !self.is_present() {
            return Ok(Answer::no());
        }
        self.unless_interrupted(async {
            let _attention = self.attention.lock().await;
            let (id, (waiting, answer)) = (NEXT_QUESTION.fetch_add(1, Ordering::Relaxed), oneshot::channel());
            *lock(&self.open) = Some((id, waiting));
            self.tell(Event::Question { id, question });
            answer.await.unwrap_or_else(|_| Answer::no())
        })
        .await
    }

    pub async fn confirm(&self, text: String) -> Result<bool, Stop> {
        Ok(self.ask(Question::Confirm { text }).await? == Answer::Once)
    }

    /// Waits for any open question to be answered, and says whether there was one.
    pub(crate) async fn finish_answering(&self) -> bool {
        let busy = self.attention.try_lock().is_err();
        drop(self.attention.lock().await);
        busy
    }

    pub async fn interrupted(&self) {
        self.interrupt.cancelled().await;
    }

    pub fn check_interrupt(&self) -> Result<(), Stop> {
        if self.interrupt.is_cancelled() { Err(Stop::interrupted()) } else { Ok(()) }
    }

    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.interrupted() => Err(Stop::interrupted()),
            value = work => Ok(value),
        }
    }
}
