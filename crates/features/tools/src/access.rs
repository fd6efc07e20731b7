//! `request_access`: the model's one way to ask for more than the sandbox gives.

use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, Scope};
use xr_protocol::GrantKind;

use crate::{bash, schema};

pub fn tool() -> Tool {
    let description = "Ask the user to widen the sandbox: a host[:port], a dir to write, a path to read, an env \
        variable, a socket, or one command to run outside it (such as git push).";
    let arguments = [("kind", "host|dir|read|env|socket|command"), ("value", "string"), ("reason", "string")];
    Tool::new("request_access", description, schema(3, &arguments), request)
}

#[derive(Deserialize)]
struct Arguments {
    kind: GrantKind,
    value: String,
    #[serde(default)]
    reason: String,
}

async fn request(scope: Scope, Arguments { kind, value, reason }: Arguments) -> Result<Output, Fault> {
    if kind == GrantKind::Command {
        return scope.run(&value, bash::USUAL_WAIT, true).await.map(bash::report);
    }
    scope.request(&kind.of(value), &reason).await.map(|()| Output::text("Granted."))
}
