//! Builds the services in order, owns conversations, and carries out commands.
//!
//! A run is reached only through the protocol, with [`Runtime::serve`]. The other methods are the user's own commands:
//! they return data, and never print. There is no daemon; processes share the database.

mod conversation;
mod doctor;
mod history;
mod models;
mod run;
mod workspace;

use std::sync::Arc;

use xr_config::Home;
use xr_gate::{Person, Service, Stop};
use xr_protocol::{Command, Event, Link, Result, RunResult};
use xr_store::Store;

pub use self::doctor::{Check, Health};
pub use self::history::{Receipt, Reversal, Step};
pub use self::models::{BUILTIN, Keys, LocalServer, Provider, listing};
pub use self::workspace::find_workspace;

#[derive(Clone)]
pub struct Runtime {
    pub home: Arc<Home>,
    pub store: Arc<Store>,
}

impl Runtime {
    pub fn boot(home: Home) -> Result<Self> {
        Ok(Self { store: Arc::new(Store::open(&home.path)?), home: Arc::new(home) })
    }

    /// Ends the runs whose processes have died, so that their holds become spend and their leftovers go.
    pub fn recover(&self) -> Result<()> {
        xr_gate::recover(&self.store, &self.home)
    }

    /// Carries out a client's runs, one at a time, until it goes.
    pub async fn serve(&self, mut link: Link) {
        while let Some(command) = link.commands.recv().await {
            if let Command::Run(request) = command {
                let result = attend(&mut link, request.yes, |person| self.run(*request, person)).await;
                let result = result
                    .unwrap_or_else(|Stop { status, problem }| RunResult { status, ..RunResult::failed(problem) });
                let _ = link.events.send(Event::Result(Box::new(result)));
            }
        }
    }

    fn service(&self, person: &Arc<Person>) -> Service {
        Service { store: self.store.clone(), person: person.clone() }
    }
}

/// Does `work` while passing the client's answers and interrupts on to it.
pub async fn attend<F: Future>(link: &mut Link, yes: bool, work: impl FnOnce(Arc<Person>) -> F) -> F::Output {
    let person = Arc::new(Person::new(link.events.clone(), link.role, yes));
    let listen = async {
        while let Some(command) = link.commands.recv().await {
            match command {
                Command::Answer { question, answer } => person.answer(question, answer),
                Command::Interrupt => person.interrupt(),
                Command::Run(_) => {
                    person.tell(Event::warning("A run is under way. Interrupt it, or wait for its end."))
                }
            }
        }
        person.interrupt();
        std::future::pending().await
    };
    tokio::select! {
        output = work(person.clone()) => output,
        output = listen => output,
    }
}
