//! `grep`, `glob` and `ls`: finding files and text.

use globset::{GlobBuilder, GlobMatcher};
use grep_regex::RegexMatcherBuilder;
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, Scope};

use crate::{MOST_RESULT_BYTES, schema, shorten};

const MOST_MATCHES: usize = 200;
const MOST_NAMES: usize = 500;
const LONGEST_MATCH: usize = 300;
/// A file with a longer line is searched only up to it.
const LONGEST_LINE: usize = 16 << 20;

pub fn grep_tool() -> Tool {
    let description = "Search files for a regex; a lower-case one ignores case. Skips what git ignores.";
    let arguments = [("pattern", "string"), ("path", "string"), ("glob", "string")];
    Tool::new("grep", description, schema(1, &arguments), grep).looking_only()
}

pub fn glob_tool() -> Tool {
    let description = "Find files by a pattern such as src/**/*.rs. Skips what git ignores.";
    Tool::new("glob", description, schema(1, &[("pattern", "string"), ("path", "string")]), glob).looking_only()
}

pub fn ls_tool() -> Tool {
    Tool::new("ls", "List a folder.", schema(0, &[("path", "string")]), ls).looking_only()
}

#[derive(Deserialize)]
struct Search {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
}

#[derive(Deserialize)]
struct List {
    path: Option<String>,
}

/// Result lines, up to a limit.
struct Lines {
    text: String,
    room: usize,
    overflowed: bool,
}

impl Lines {
    fn new(room: usize) -> Self {
        Self { text: String::new(), room, overflowed: false }
    }

    /// Returns whether it was taken.
    fn add(&mut self, line: &str) -> bool {
        self.overflowed = self.room == 0 || self.text.len() >= MOST_RESULT_BYTES;
        if !self.overflowed {
            self.room -= 1;
            self.text.extend([line, "\n"]);
        }
        !self.overflowed
    }

    fn output(self, if_empty: &str) -> Output {
        let notes = self.overflowed.then(|| "There are more. Narrow the pattern or the path.".to_owned());
        let text = if self.text.is_empty() { if_empty.to_owned() } else { self.text };
        Output { notes: notes.into_iter().collect(), ..Output::text(text) }
    }
}

/// As in .gitignore, a pattern without a slash matches a name at any depth.
fn glob_matcher(pattern: &str) -> Result<GlobMatcher, Fault> {
    let anchored =
        if pattern.contains('/') { pattern.trim_start_matches("./").to_owned() } else { format!("**/{pattern}") };
    Ok(GlobBuilder::new(&anchored).literal_separator(true).build().map_err(Fault::failed)?.compile_matcher())
}

async fn grep(scope: Scope, Search { pattern, path, glob }: Search) -> Result<Output, Fault> {
    let matcher = RegexMatcherBuilder::new().case_smart(true).multi_line(true).crlf(true).build(&pattern);
    let matcher =
        matcher.map_err(|error| Fault::failed(format_args!("{error}\nEscape special characters with \\.")))?;
    let (only, masker) =
        (glob.as_deref().filter(|glob| !glob.is_empty()).map(glob_matcher).transpose()?, scope.clone());
    scope
        .search(path.as_deref().unwrap_or("."), move |mut tree| {
            let mut searcher = SearcherBuilder::new()
                .line_terminator(grep_matcher::LineTerminator::crlf())
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(LONGEST_LINE))
                .build();
            let (mut lines, mut unread) = (Lines::new(MOST_MATCHES), 0);
            for found in tree.files().filter(|found| only.as_ref().is_none_or(|only| only.is_match(&found.inside))) {
                let searched = tree.open(&found).and_then(|file| {
                    let add = |number, line: &str| {
                        let line = shorten(&masker.mask(line.trim_end()), LONGEST_MATCH);
                        Ok(lines.add(&format!("{}:{number}:{line}", tree.show(&found))))
                    };
                    searcher.search_file(&matcher, &file, Lossy(add))
                });
                unread += usize::from(searched.is_err());
                if lines.overflowed {
                    break;
                }
            }
            let mut output = lines.output("No matches.");
            output
                .notes
                .extend((unread > 0).then(|| format!("{} could not be searched.", crate::plural(unread, "file"))));
            Ok(output)
        })
        .await
}

async fn glob(scope: Scope, Search { pattern, path, .. }: Search) -> Result<Output, Fault> {
    // The folders that the pattern spells out need no search, and may lie outside the working folder.
    let fixed = pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len());
    let (folder, pattern) = pattern.split_at(pattern[..fixed].rfind('/').map_or(0, |slash| slash + 1));
    let matcher = glob_matcher(&format!("{}{pattern}", if folder.is_empty() { "" } else { "./" }))?;
    let root = std::path::Path::new(path.as_deref().unwrap_or(".")).join(folder);
    scope
        .search(&root.to_string_lossy(), move |tree| {
            let mut lines = Lines::new(MOST_NAMES);
            tree.files().filter(|found| matcher.is_match(&found.inside)).all(|found| lines.add(&tree.show(&found)));
            Ok(lines.output("No files match."))
        })
        .await
}

async fn ls(scope: Scope, List { path }: List) -> Result<Output, Fault> {
    scope
        .search(path.as_deref().unwrap_or("."), |tree| {
            let mut lines = Lines::new(MOST_NAMES);
            tree.list()?.iter().all(|name| lines.add(name));
            Ok(lines.output("(empty folder)"))
        })
        .await
}
