//! Visits a syntax tree in the order that the shell would run it.
//!
//! Every branch is visited. Each visit returns what the command prints, as far as that is known, so that text can
//! be followed through pipes and substitutions.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use brush_parser::ast;

use super::outline::Script;
use super::state::{State, Value};
use super::word::{INVALID, Scanner, TOO_DEEP, Word};
use super::{Effect, Invocation, MAX_BYTES, MAX_DEPTH, MAX_NAMES, MAX_WORK};
use crate::listed;

pub(super) const WORK_PER_COMMAND: usize = 256;
/// How often a `for` body is visited to try each value, counting the loops around it.
const MAX_UNROLLED: usize = 32;
/// How often a loop's body is visited in search of a state that it no longer changes.
const MAX_PASSES: usize = 3;

struct Function {
    name: String,
    script: Rc<Script>,
    body: ast::FunctionBody,
    called: Cell<bool>,
    running: Cell<bool>,
}

#[derive(Default)]
pub(super) struct Walk {
    pub invocations: Vec<Invocation>,
    pub effects: Vec<Effect>,
    /// The opposite of [`super::Analysis::plain`].
    pub elaborate: bool,
    pub state: State,
    pub stdin: Option<Rc<Value>>,
    pub wrappers: Vec<String>,
    pub assignments: Vec<(String, String)>,
    functions: Vec<Rc<Function>>,
    unrolled: usize,
    depth: usize,
    work: usize,
}

impl Walk {
    pub fn unknown(&mut self, reason: &str) {
        self.effects.push(Effect::Unknown { reason: reason.to_owned() });
    }

    /// Counts work against the limit, and says whether to go on.
    pub fn spend(&mut self, work: usize) -> bool {
        if self.work <= MAX_WORK {
            self.work += work;
            if self.work > MAX_WORK {
                self.unknown("it expands to too much to follow");
            }
        }
        self.work <= MAX_WORK
    }

    pub fn spend_on(&mut self, values: &[Value]) -> bool {
        self.spend(values.iter().map(|value| value.text.len() + 8).sum())
    }

    /// Every recursion passes through here, which bounds the stack.
    pub fn deeper<T: Default>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_DEPTH {
            self.unknown(TOO_DEEP);
            return T::default();
        }
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        result
    }

    /// Visits what runs in another process, and so cannot change this shell.
    pub fn isolated<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.spend(WORK_PER_COMMAND);
        let saved = (self.state.clone(), self.stdin.clone());
        let result = visit(self);
        (self.state, self.stdin) = saved;
        result
    }

    /// Parses and visits shell text. `None` means that it did not parse, which has been recorded.
    pub fn source(&mut self, text: &str) -> Option<Value> {
        let script = if text.len() > MAX_BYTES || !self.spend(text.len()) {
            Err("it is too long")
        } else if text.contains('\0') {
            Err("it holds a NUL character")
        } else {
            Scanner::new(text).script(false)
        };
        match script {
            Ok(script) => Some(self.script(&script)),
            Err(reason) => {
                self.unknown(reason);
                None
            }
        }
    }

    pub fn script(&mut self, script: &Rc<Script>) -> Value {
        self.elaborate |= script.has_prefix_keyword;
        only(script.program.complete_commands.iter().map(|list| self.list(script, list)).collect())
    }

    pub fn call_function(&mut self, name: &str, args: &[Value]) {
        if let Some(function) = self.functions.iter().rfind(|function| function.name == name).cloned() {
            self.call(&function, args.to_vec());
        }
    }

    /// A function that the line never calls by name may still run, as a handler or in a child shell.
    pub fn visit_uncalled_functions(&mut self) {
        while let Some(function) = self.functions.iter().find(|function| !function.called.get()).cloned() {
            self.call(&function, vec![Value::default()]);
        }
    }

    fn call(&mut self, function: &Function, args: Vec<Value>) {
        function.called.set(true);
        if function.running.replace(true) {
            self.unknown(&format!("the function {} calls itself", function.name));
            return;
        }
        let before = self.state.clone();
        self.set("@", args);
        self.compound(&function.script, &function.body.0, function.body.1.as_ref());
        // What the function set may have been local to it.
        self.state.merge(&before);
        self.state.restore("@", &before);
        function.running.set(false);
    }

    fn list(&mut self, script: &Rc<Script>, list: &ast::CompoundList) -> Value {
        let outputs = list.0.iter().map(|item| match item.1 {
            ast::SeparatorOperator::Sequence => self.chain(script, &item.0),
            ast::SeparatorOperator::Async => {
                self.elaborate = true;
                self.isolated(|walk| walk.chain(script, &item.0))
            }
        });
        only(outputs.collect())
    }

    /// Visits pipelines joined by `&&` and `||`, any but the first of which may be skipped.
    fn chain(&mut self, script: &Rc<Script>, chain: &ast::AndOrList) -> Value {
        let mut output = self.pipeline(script, &chain.first);
        let mut previous = &chain.first;
        let mut skipped: Option<State> = None;
        for link in &chain.additional {
            if !self.spend(WORK_PER_COMMAND) {
                break;
            }
            let (ast::AndOr::And(pipeline) | ast::AndOr::Or(pipeline)) = link;
            let on_failure = matches!(link, ast::AndOr::Or(_));
            let leaves = on_failure && is_command(script, pipeline, "exit return");
            let mut stopped = self.state.clone();
            if let Some(earlier) = &skipped {
                stopped.merge(earlier);
            }
            if on_failure && !leaves {
                self.state = stopped.clone();
            } else if is_command(script, previous, "cd pushd") {
                self.state.doubts = self.state.doubts.saturating_sub(1);
            }
            skipped = (!leaves).then_some(stopped);
            let next = self.pipeline(script, pipeline);
            if !leaves && (!on_failure || next != output) {
                output = Value::default();
            }
            previous = pipeline;
        }
        if let Some(skipped) = skipped {
            self.state.merge(&skipped);
        }
        output
    }

    fn pipeline(&mut self, script: &Rc<Script>, pipeline: &ast::Pipeline) -> Value {
        if !self.spend(WORK_PER_COMMAND) {
            return Value::default();
        }
        if let [command] = pipeline.seq.as_slice() {
            return self.command(script, command);
        }
        let mut flowing = self.stdin.clone();
        for command in &pipeline.seq {
            let input = flowing.take();
            flowing = Some(Rc::new(self.isolated(|walk| {
                walk.stdin = input;
                walk.command(script, command)
            })));
        }
        flowing.map(Rc::unwrap_or_clone).unwrap_or_default()
    }

    fn command(&mut self, script: &Rc<Script>, command: &ast::Command) -> Value {
        if !self.spend(0) {
            return Value::default();
        }
        match command {
            ast::Command::Simple(simple) => return self.simple(script, simple),
            ast::Command::Compound(compound, redirects) => self.compound(script, compound, redirects.as_ref()),
            ast::Command::Function(_) if self.functions.len() >= MAX_NAMES => self.unknown("it has too many functions"),
            ast::Command::Function(definition) => {
                self.elaborate = true;
                let name = self.value(&script.word(&definition.fname.value)).text;
                let (script, body) = (Rc::clone(script), definition.body.clone());
                let function = Function { name, script, body, called: Cell::new(false), running: Cell::new(false) };
                self.functions.push(Rc::new(function));
            }
            ast::Command::ExtendedTest(..) => self.unknown(INVALID),
        }
        Value::default()
    }

    fn compound(
        &mut self,
        script: &Rc<Script>,
        compound: &ast::CompoundCommand,
        redirects: Option<&ast::RedirectList>,
    ) {
        self.elaborate = true;
        let stdin = self.stdin.clone();
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            self.redirect(script, redirect, false);
        }
        self.deeper(|walk| match compound {
            ast::CompoundCommand::BraceGroup(group) => {
                walk.list(script, &group.list);
            }
            ast::CompoundCommand::Subshell(subshell) => {
                walk.isolated(|walk| walk.list(script, &subshell.list));
            }
            ast::CompoundCommand::WhileClause(clause) | ast::CompoundCommand::UntilClause(clause) => {
                walk.repeat(|walk| {
                    walk.list(script, &clause.0);
                    walk.list(script, &clause.1.list);
                });
            }
            ast::CompoundCommand::ForClause(clause) => walk.for_loop(script, clause),
            ast::CompoundCommand::IfClause(clause) => {
                walk.list(script, &clause.condition);
                walk.branch(script, &clause.then);
                for other in clause.elses.iter().flatten() {
                    for list in other.condition.iter().chain([&other.body]) {
                        walk.branch(script, list);
                    }
                }
            }
            ast::CompoundCommand::CaseClause(clause) => {
                for word in clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value]) {
                    walk.value(&script.word(&word.value));
                }
                for list in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    walk.branch(script, list);
                }
            }
            // The outline spells the other forms in terms of those above.
            _ => walk.unknown(INVALID),
        });
        self.stdin = stdin;
    }

    /// Visits commands that may or may not run.
    fn branch(&mut self, script: &Rc<Script>, list: &ast::CompoundList) {
        if self.spend(WORK_PER_COMMAND) {
            let before = self.state.clone();
            self.list(script, list);
            self.state.merge(&before);
        }
    }

    /// Visits a loop's body again while it changes what the next round would see.
    fn repeat(&mut self, body: impl Fn(&mut Self)) {
        for _ in 0..MAX_PASSES {
            let before = self.state.clone();
            body(self);
            self.state.merge(&before);
            if self.state == before || !self.spend(0) {
                return;
            }
        }
        self.state.variables.values_mut().for_each(|values| *values = Rc::new(vec![Value::default()]));
        body(self);
    }

    fn for_loop(&mut self, script: &Rc<Script>, clause: &ast::ForClauseCommand) {
        let name = self.value(&script.word(&clause.variable_name)).text;
        let words = clause.values.iter().flatten();
        let mut values: Vec<Value> = words.flat_map(|word| self.fields(&script.word(&word.value))).collect();
        let outer = self.unrolled;
        if values.is_empty() || outer.max(1) * values.len() > MAX_UNROLLED {
            values = vec![Value::default()];
        }
        self.unrolled = outer.max(1) * values.len();
        for value in &values {
            self.repeat(|walk| {
                walk.set(&name, vec![value.clone()]);
                walk.list(script, &clause.body.list);
            });
        }
        self.unrolled = outer;
    }

    fn simple(&mut self, script: &Rc<Script>, command: &ast::SimpleCommand) -> Value {
        let mut words: Vec<Cow<'_, Word>> = command.word_or_name.iter().map(|word| script.word(&word.value)).collect();
        let mut redirects = Vec::new();
        let before_name = command.prefix.iter().flat_map(|prefix| &prefix.0);
        for item in before_name.chain(command.suffix.iter().flat_map(|suffix| &suffix.0)) {
            match item {
                ast::CommandPrefixOrSuffixItem::IoRedirect(redirect) => redirects.push(redirect),
                ast::CommandPrefixOrSuffixItem::Word(word) => words.push(script.word(&word.value)),
                _ => self.unknown(INVALID),
            }
        }
        let names: Vec<&str> = words.iter().map_while(|word| word.assigned_name()).collect();
        let (assignments, rest) = words.split_at(names.len());

        let program = rest.first().and_then(|word| word.bare()).unwrap_or_default();
        let declares = listed("export declare typeset local readonly", program);
        let mut fields = Vec::new();
        for word in rest {
            match word.assigned_name() {
                Some(name) if declares => fields.push(Value::inexact(&format!("{name}={}", self.assign(name, word)))),
                _ => fields.extend(self.fields(word)),
            }
        }

        let stdin = self.stdin.clone();
        let prints_nothing = listed(": true", program) || {
            let line: Vec<&str> = fields.iter().map(|field| field.text.as_str()).collect();
            matches!(line.as_slice(), [] | ["cat", "/dev/null"] | ["echo", "-n"] | ["echo", "-n", ""] | ["printf", ""])
        };
        let mut diverted = false;
        for redirect in redirects {
            diverted |= self.redirect(script, redirect, prints_nothing);
        }

        let before = (!names.is_empty() && !fields.is_empty()).then(|| self.state.clone());
        let inherited = self.assignments.len();
        for (name, word) in names.iter().zip(assignments) {
            let value = self.assign(name, word);
            self.assignments.push((name.to_string(), value));
        }
        let output = self.invoke(&fields);
        if let Some(before) = before {
            for name in &names {
                self.state.restore(name, &before);
            }
        }
        self.assignments.truncate(inherited);
        self.stdin = stdin;
        if diverted { Value::default() } else { output }
    }
}

/// The output of a sequence is followed only when it has one member.
fn only(mut outputs: Vec<Value>) -> Value {
    outputs.pop().filter(|_| outputs.is_empty()).unwrap_or_default()
}

/// Whether a pipeline is a single command with one of the listed names.
fn is_command(script: &Script, pipeline: &ast::Pipeline, names: &str) -> bool {
    let [ast::Command::Simple(command)] = pipeline.seq.as_slice() else { return false };
    let named = |word: &ast::Word| script.word(&word.value).bare().is_some_and(|name| listed(names, name));
    !pipeline.bang && command.word_or_name.as_ref().is_some_and(named)
}
