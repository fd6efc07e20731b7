//! What a tool is, and how a model's call reaches one.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use xr_gate::{Fault, Scope, Stop};
use xr_protocol::{Image, ToolCall, ToolResult, ToolSpec};

type Run = Box<dyn Fn(Scope, Value) -> BoxFuture<'static, Result<Output, Fault>> + Send + Sync>;

pub struct Tool {
    pub spec: ToolSpec,
    /// It gets a scope that can only read, and may run beside others like it.
    pub only_looks: bool,
    run: Run,
}

#[derive(Debug, Default)]
pub struct Output {
    pub text: String,
    /// Remarks such as a job's number, which differ between calls that are otherwise the same.
    pub notes: Vec<String>,
    pub images: Vec<Image>,
    pub failed: bool,
    /// The call spent time waiting on purpose, so repeating it is polling and not a loop.
    pub waited: bool,
}

impl Tool {
    /// `run` is given the arguments only once they have the shape of `A`.
    pub fn new<A, F>(name: &str, description: &str, parameters: Value, run: fn(Scope, A) -> F) -> Self
    where
        A: DeserializeOwned + 'static,
        F: Future<Output = Result<Output, Fault>> + Send + 'static,
    {
        let run: Run = Box::new(move |scope, arguments| match serde_json::from_value(arguments) {
            Ok(arguments) => run(scope, arguments).boxed(),
            Err(error) => std::future::ready(Err(Fault::failed(format_args!("Wrong arguments: {error}.")))).boxed(),
        });
        Self {
            spec: ToolSpec { name: name.into(), description: description.into(), parameters },
            only_looks: false,
            run,
        }
    }

    pub fn looking_only(self) -> Self {
        Self { only_looks: true, ..self }
    }
}

impl Output {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Takes its size from `room`. A long result for which there is none gives way to a note.
    pub(crate) fn fit_into(&mut self, room: &mut usize) {
        if self.text.len() > (*room).max(500) {
            self.text.clear();
            self.notes.push("The call ran, but this step has had too much output. Ask for less at once.".to_owned());
        }
        *room = room.saturating_sub(self.text.len());
    }

    pub(crate) fn result_of(&mut self, call: &ToolCall) -> ToolResult {
        let mut text = self.text.clone();
        for note in &self.notes {
            text.extend([if text.is_empty() || text.ends_with('\n') { "[" } else { "\n[" }, note, "]"]);
        }
        let images = std::mem::take(&mut self.images);
        ToolResult { call_id: call.id.clone(), name: call.name.clone(), text, failed: self.failed, images }
    }
}

pub(crate) fn find<'a>(tools: &'a [Tool], name: &str) -> Option<&'a Tool> {
    tools.iter().find(|tool| tool.spec.name.eq_ignore_ascii_case(name))
}

pub(crate) async fn call(tools: &[Tool], scope: &Scope, call: &ToolCall) -> Result<Output, Stop> {
    let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    let outcome = match (find(tools, &call.name), serde_json::from_str::<Value>(arguments)) {
        (Some(tool), Ok(Value::Object(mut arguments))) => {
            // Models often quote a number or a flag.
            for (name, value) in arguments.iter_mut() {
                let is_scalar =
                    matches!(tool.spec.parameters["properties"][name]["type"].as_str(), Some("integer" | "boolean"));
                if let Some(plain) =
                    value.as_str().filter(|_| is_scalar).and_then(|text| serde_json::from_str(text).ok())
                {
                    *value = plain;
                }
            }
            (tool.run)(if tool.only_looks { scope.looking_only() } else { scope.clone() }, arguments.into()).await
        }
        (Some(_), Ok(_)) => Err(Fault::failed("Wrong arguments: they must be one JSON object.")),
        (Some(_), Err(error)) => {
            Err(Fault::failed(format_args!("Wrong arguments: they are not valid JSON ({error}).")))
        }
        (None, _) => {
            let names: Vec<_> = tools.iter().map(|tool| tool.spec.name.as_str()).collect();
            Err(Fault::failed(format_args!("There is no tool \"{}\". The tools are: {}.", call.name, names.join(", "))))
        }
    };
    match outcome {
        Ok(output) => Ok(output),
        Err(Fault::Failed(text)) => Ok(Output { text, failed: true, ..Output::default() }),
        Err(Fault::Stop(stop)) => Err(stop),
    }
}
