//! What is known about the shell at one point in a command line: its variables and its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::FilePath;
use super::launch::{is_watched, tool_in_variable};

/// Stands for text that is known only at run time. It is valid in a word, so text that holds it can be read again.
pub(super) const UNKNOWN: &str = "${…}";
/// What `mktemp` prints. Wherever the file really is, it is new, so nothing is lost with it.
pub(super) const FRESH_TEMPORARY: &str = "$TMPDIR/${…}";

const TEMPORARY_FOLDERS: [&str; 4] = ["/tmp/", "/var/tmp/", "/private/tmp/", "/dev/shm/"];

/// Expanded text. The default is wholly unknown.
#[derive(Clone, PartialEq)]
pub(super) struct Value {
    pub text: String,
    pub literal: bool,
}

impl Default for Value {
    fn default() -> Self {
        Self::inexact(UNKNOWN)
    }
}

impl Value {
    pub fn exact(text: &str) -> Self {
        Self { text: text.to_owned(), literal: true }
    }

    pub fn inexact(text: &str) -> Self {
        Self { text: text.to_owned(), literal: false }
    }

    pub fn joined(values: &[Value]) -> Self {
        Self { text: texts(values).join(" "), literal: values.iter().all(|value| value.literal) }
    }

    /// Other text that is as certain as this.
    pub fn with_text(&self, text: &str) -> Self {
        Self { text: text.to_owned(), literal: self.literal }
    }

    pub fn is_rooted(&self) -> bool {
        self.text.starts_with('/') || (!self.literal && self.text.starts_with(['~', '$']))
    }
}

pub(super) fn texts(values: &[Value]) -> Vec<String> {
    values.iter().map(|value| value.text.clone()).collect()
}

#[derive(Clone, PartialEq)]
pub(super) struct State {
    /// The variables that the line has set. Each is an array, and `@` holds the positional parameters.
    pub variables: BTreeMap<String, Rc<Vec<Value>>>,
    pub folder: Rc<Value>,
    /// How many `cd` commands on the way to `folder` may have failed unnoticed.
    pub doubts: usize,
}

impl Default for State {
    fn default() -> Self {
        Self { variables: BTreeMap::new(), folder: Rc::new(Value::exact(".")), doubts: 0 }
    }
}

impl State {
    /// Keeps only what also holds in `other`, for the point where two branches meet.
    pub fn merge(&mut self, other: &State) {
        let names: BTreeSet<String> = self.variables.keys().chain(other.variables.keys()).cloned().collect();
        for name in names {
            let sides = [self.variables.get(&name), other.variables.get(&name)];
            if matches!(sides, [Some(ours), Some(theirs)] if Rc::ptr_eq(ours, theirs) || ours == theirs) {
                continue;
            }
            // Whichever of two compilers or interpreters a branch picks, `$CC` or `$PYTHON` is still that tool.
            let same_tool = tool_in_variable(&name).is_some_and(|tool| {
                let mut values = sides.into_iter().flatten().flat_map(|values| values.iter());
                values.all(|value| value.text.contains(&tool) || !(is_watched(&value.text) || value.text == UNKNOWN))
            });
            let merged = if same_tool { Value::inexact(&format!("${name}")) } else { Value::default() };
            self.variables.insert(name, Rc::new(vec![merged]));
        }
        if self.folder != other.folder {
            self.folder = Rc::default();
        }
        self.doubts = self.doubts.max(other.doubts);
    }

    /// Gives one variable the value that it has in `earlier`.
    pub fn restore(&mut self, name: &str, earlier: &State) {
        match earlier.variables.get(name) {
            Some(values) => self.variables.insert(name.to_owned(), Rc::clone(values)),
            None => self.variables.remove(name),
        };
    }

    pub fn enter(&mut self, folder: &Value) {
        let path = self.path(folder);
        self.folder = Rc::new(Value { text: path.text, literal: path.literal });
        if folder.is_rooted() {
            self.doubts = 0;
        }
    }

    pub fn path(&self, value: &Value) -> FilePath {
        let rooted = value.is_rooted();
        let literal = value.literal && (rooted || self.folder.literal);
        let text = if rooted { tidy(&value.text) } else { tidy(&format!("{}/{}", self.folder.text, value.text)) };
        let inside = TEMPORARY_FOLDERS.into_iter().any(|folder| text.starts_with(folder))
            || (!literal && text.starts_with("$TMPDIR/"));
        let may_leave = text.contains("..") || text.contains("{/") || text.contains(",/");
        FilePath { temporary: inside && !may_leave && (rooted || self.doubts == 0), text, literal }
    }
}

/// Removes `.` and doubled slashes, and applies `..` to the segments that are known.
fn tidy(path: &str) -> String {
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        if segment == ".." && segments.last().is_some_and(|last| *last != ".." && !last.contains(['$', '~', '{'])) {
            segments.pop();
        } else {
            segments.push(segment);
        }
    }
    match (path.starts_with('/'), segments.is_empty()) {
        (true, _) => format!("/{}", segments.join("/")),
        (false, true) => ".".to_owned(),
        (false, false) => segments.join("/"),
    }
}
