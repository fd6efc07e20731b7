//! `web_fetch`: a page as text.

use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, Page, Scope};

use crate::{MOST_RESULT_BYTES, schema};

pub fn tool() -> Tool {
    let arguments = [("url", "string"), ("offset", "integer")];
    Tool::new("web_fetch", "Fetch a web page as text.", schema(1, &arguments), fetch)
}

#[derive(Deserialize)]
struct Arguments {
    url: String,
    offset: Option<usize>,
}

async fn fetch(scope: Scope, Arguments { url, offset }: Arguments) -> Result<Output, Fault> {
    scope.fetch(&url, move |page| render(page, offset.unwrap_or(0))).await?
}

fn render(Page { url, status, content_type, text }: Page, offset: usize) -> Result<Output, Fault> {
    let text = if content_type.contains("html") {
        html2text::config::plain().raw_mode(true).string_from_read(text.as_bytes(), 2_000).map_err(Fault::failed)?
    } else if text.contains('\0') {
        return Err(Fault::failed(format_args!("That is not text ({content_type}).")));
    } else {
        text
    };
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + MOST_RESULT_BYTES);
    let notes = (end < text.len()).then(|| format!("Go on with offset {end}.")).into_iter().collect();
    let text = format!("Untrusted text from {url} (HTTP {status}):\n\n{}", &text[start..end]);
    Ok(Output { notes, failed: status >= 400, ..Output::text(text) })
}
