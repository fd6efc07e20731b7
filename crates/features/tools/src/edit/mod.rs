//! `edit`: replacing text, and no byte outside it.

mod document;
mod matching;
mod splice;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, Scope};

pub use self::document::Document;
use crate::{plural, schema};

const MOST_ADDED_BYTES: usize = 32_000_000;

pub fn tool() -> Tool {
    let description = "Replace old_string with new_string in a file. It must match one place, unless replace_all.";
    let arguments =
        [("path", "string"), ("old_string", "string"), ("new_string", "string"), ("replace_all", "boolean")];
    Tool::new("edit", description, schema(3, &arguments), edit)
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

async fn edit(
    scope: Scope,
    Arguments { path, old_string, new_string, replace_all }: Arguments,
) -> Result<Output, Fault> {
    let mut places = 0;
    scope
        .write(&path, |original| {
            let bytes =
                original.bytes.ok_or_else(|| Fault::failed(format_args!("There is no file {path}. Use write.")))?;
            let (old, new) = (original.unmask(&old_string)?, original.unmask(&new_string)?);
            let edited;
            (edited, places) = apply(bytes, &old, &new, replace_all == Some(true)).map_err(Fault::Failed)?;
            Ok(edited)
        })
        .await?;
    Ok(Output::text(if places == 1 { format!("Edited {path}.") } else { format!("Edited {path} in {places} places.") }))
}

/// The edited file, and the number of places changed.
fn apply(file: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, usize), String> {
    if old.is_empty() {
        return Err(
            "old_string is empty. To add text, replace a neighbouring line with itself and the text.".to_owned()
        );
    } else if old == new {
        return Err("old_string and new_string are the same.".to_owned());
    }
    let document = Document::decode(file)?;
    let (text, old, new) = (document.text(), old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    let Some((tolerance, places)) = matching::find(text, &old, all) else {
        return Err(format!("old_string is not in the file.{}", matching::nearest(text, &old)));
    };
    if places.len() > 1 && !all {
        let line =
            |place: &std::ops::Range<usize>| (1 + memchr::memchr_iter(b'\n', &text[..place.start]).count()).to_string();
        let lines: Vec<_> = places.iter().take(5).map(line).collect();
        let (count, lines) = (plural(places.len(), "place"), lines.join(", "));
        return Err(format!("old_string matches {count} (lines {lines}). Include more context, or set replace_all."));
    }
    if places.len().saturating_mul(new.len()) > MOST_ADDED_BYTES {
        return Err(format!("That would add over 32 MB, in {} places. Use a command.", places.len()));
    }
    document.check_can_hold(&old, &new)?;
    Ok((document.encode(&splice::replace(text, &places, tolerance, &old, &new)), places.len()))
}
