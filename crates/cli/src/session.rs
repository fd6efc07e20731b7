//! The front end's side of the protocol: shows events, asks questions, and passes Ctrl-C on.

use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use xr_gate::{Person, Stop};
use xr_protocol::{Client, Command, Context, Event, Link, Problem, Result, Role, RunRequest, RunResult, connect};
use xr_runtime::Runtime;

use crate::show::{Screen, Transcript, ask};
use crate::terminal::Terminal;

pub fn run(runtime: &Runtime, screen: &Screen, request: RunRequest) -> Result<RunResult> {
    let first = Command::Run(Box::new(request));
    let (result, ()) = attend(screen, Transcript::new(screen), Some(first), |link| runtime.serve(link))?;
    result.ok_or_else(|| Problem::failure("the run ended without a result"))
}

/// Does a command's slow work, such as a download, with its questions and progress. Only a run prints events as JSON.
pub fn work<T: Send, F>(screen: &Screen, yes: bool, work: impl FnOnce(Arc<Person>) -> F + Send) -> Result<T>
where
    F: Future<Output = Result<T, Stop>>,
{
    let plain = Screen { json: false, ..*screen };
    let serve = async |mut link| xr_runtime::attend(&mut link, yes, work).await;
    attend(screen, Transcript::new(&plain), None, serve)?.1.map_err(|stop| stop.problem)
}

/// The runtime has a thread of its own, so that a slow terminal or a full pipe never holds up a command or the proxy.
fn attend<T: Send, F: Future<Output = T>>(
    screen: &Screen,
    transcript: Transcript,
    first: Option<Command>,
    serve: impl FnOnce(Link) -> F + Send,
) -> Result<(Option<RunResult>, T)> {
    let reactor = || tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start");
    let (front, back, terminal) = (reactor()?, reactor()?, Terminal::open());
    let (client, link) = connect(if terminal.is_some() { Role::Approver } else { Role::Unattended });
    first.into_iter().for_each(|command| client.send(command));
    std::thread::scope(|scope| {
        let serve = move || {
            let value = back.block_on(async { serve(link).await });
            // A search that was given up on must not keep the process alive.
            back.shutdown_background();
            value
        };
        let serving = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, serve).cannot("start")?;
        let result = front.block_on(follow(client, *screen, transcript, terminal.map(Arc::new)));
        front.shutdown_background();
        let value = serving.join().map_err(|_| Problem::failure("xr stopped unexpectedly"))?;
        Ok((result?, value))
    })
}

async fn follow(
    mut client: Client,
    screen: Screen,
    mut transcript: Transcript<'_>,
    terminal: Option<Arc<Terminal>>,
) -> Result<Option<RunResult>> {
    let listen = |kind| signal(kind).cannot("listen for signals");
    let mut signals =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?, listen(SignalKind::hangup())?);
    let (mut asking, mut interrupted) = (None::<(u64, tokio::task::JoinHandle<_>)>, false);
    loop {
        let signalled = async {
            tokio::select! { _ = signals.0.recv() => {}, _ = signals.1.recv() => {}, _ = signals.2.recv() => {} }
        };
        let has_question = asking.is_some();
        tokio::select! {
            () = signalled => {
                // What is on disk is safe at every instant, and the sandbox ends with this process.
                if std::mem::replace(&mut interrupted, true) {
                    std::process::exit(130);
                }
                asking = None;
                transcript.note_interrupt();
                client.send(Command::Interrupt);
            }
            Some((question, Ok(answer))) = async { let (id, answer) = asking.as_mut()?; Some((*id, answer.await)) } => {
                asking = None;
                client.send(Command::Answer { question, answer });
            }
            event = client.next(), if !has_question => {
                let Some(event) = event else { return Ok(None) };
                transcript.show(&event);
                match (event, terminal.clone()) {
                    (Event::Result(result), _) => return Ok(Some(*result)),
                    (Event::Question { id, question }, Some(terminal)) if !interrupted => {
                        asking = Some((id, tokio::task::spawn_blocking(move || ask(&screen, &terminal, &question))));
                    }
                    _ => {}
                }
            }
        }
    }
}
