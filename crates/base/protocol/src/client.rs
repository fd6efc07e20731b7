//! The link between a front end and the runtime.

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{Command, Event};

/// What a client may do. It is fixed when the client connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A person is there, and answers questions.
    Approver,
    /// Nobody is there, so the answer to every question is no.
    Unattended,
}

/// The front end's half. Dropping it interrupts the run.
pub struct Client {
    commands: UnboundedSender<Command>,
    events: UnboundedReceiver<Event>,
}

/// The runtime's half.
pub struct Link {
    pub role: Role,
    pub commands: UnboundedReceiver<Command>,
    pub events: UnboundedSender<Event>,
}

pub fn connect(role: Role) -> (Client, Link) {
    let (send_commands, commands) = unbounded_channel();
    let (send_events, events) = unbounded_channel();
    (Client { commands: send_commands, events }, Link { role, commands, events: send_events })
}

impl Client {
    /// A runtime that has gone shows as the end of the events, so a failed send needs no report.
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}
