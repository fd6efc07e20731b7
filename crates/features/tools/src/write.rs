//! `write`: a whole file.

use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, Scope};

use crate::edit::Document;
use crate::{plural, schema};

pub fn tool() -> Tool {
    let description = "Create a file, or replace all of one. Makes missing folders.";
    Tool::new("write", description, schema(2, &[("path", "string"), ("content", "string")]), write)
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

async fn write(scope: Scope, Arguments { path, content }: Arguments) -> Result<Output, Fault> {
    scope
        .write(&path, |original| {
            if original.changed_since_seen {
                return Err(Fault::failed(format_args!(
                    "{path} has changed since you last saw it. Read it again first."
                )));
            }
            let content = original.unmask(&content)?;
            match original.bytes.map(Document::decode) {
                Some(Ok(old)) => {
                    old.check_can_hold("", &content).map(|()| old.rewritten(&content)).map_err(Fault::Failed)
                }
                _ => Ok(content.into_bytes()),
            }
        })
        .await?;
    Ok(Output::text(format!("Wrote {path} ({}).", plural(content.lines().count(), "line"))))
}
