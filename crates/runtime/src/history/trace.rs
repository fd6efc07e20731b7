//! A run as an OpenTelemetry trace, in OTLP's JSON. It holds kinds, times, tokens and costs, and no text of the run.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use xr_gate::{Person, Stop};
use xr_protocol::{Entry, Result, RunId, Status};
use xr_store::Record;

use crate::Runtime;

impl Runtime {
    pub async fn export_trace(&self, run: &RunId, endpoint: &str, person: &Arc<Person>) -> Result<(), Stop> {
        let url = format!("{}/v1/traces", endpoint.trim_end_matches('/').trim_end_matches("/v1/traces"));
        self.service(person).exchange(&url, Some(&self.trace(run)?)).await.map(drop)
    }

    pub fn trace(&self, run: &RunId) -> Result<Value> {
        let records = self.records_of(run)?;
        let root = records.first().map_or(0, |first| first.seq);
        let ended = |record: &'_ Record| match record.entry.as_ref()? {
            Entry::Outcome { of, .. } | Entry::Settlement { of, .. } => Some(*of),
            Entry::End(_) => Some(root),
            _ => None,
        };
        let ends: HashMap<_, _> = records.iter().filter_map(|record| Some((ended(record)?, record))).collect();
        let trace = hex::encode(&Sha256::digest(run.as_str())[..16]);
        let span = |start: &Record| {
            let end = ends.get(&start.seq).copied();
            let (name, attributes, ok) = describe(start.entry.as_ref()?, end.and_then(|end| end.entry.as_ref()))?;
            Some(json!({
                "traceId": trace,
                "spanId": format!("{:016x}", start.seq),
                "parentSpanId": if start.seq == root { String::new() } else { format!("{root:016x}") },
                "name": name,
                "kind": 1,
                "startTimeUnixNano": start.at.as_nanosecond().to_string(),
                "endTimeUnixNano": end.unwrap_or(start).at.as_nanosecond().to_string(),
                "attributes": key_values(attributes),
                "status": {"code": if ok { 1 } else { 2 }},
            }))
        };
        let spans: Vec<_> = records.iter().filter_map(span).collect();
        let resource = json!({"attributes": key_values(json!({"service.name": "xr", "xr.run": run}))});
        Ok(
            json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": "xr"}, "spans": spans}]}]}),
        )
    }
}

/// A span's name, its attributes, and whether it ended well.
fn describe(start: &Entry, end: Option<&Entry>) -> Option<(String, Value, bool)> {
    let end_json = json!(end);
    Some(match start {
        Entry::Start(start) => {
            let attributes = json!({"xr.sandbox": start.sandbox, "xr.status": end_json["status"], "xr.cost_usd": end_json["cost_usd"]});
            (
                "invoke_agent xr".to_owned(),
                attributes,
                matches!(end, Some(Entry::End(result)) if result.status == Status::Done),
            )
        }
        Entry::Request(request) => {
            let attributes = json!({
                "gen_ai.operation.name": "chat",
                "gen_ai.provider.name": request.model.provider,
                "gen_ai.request.model": request.model.model,
                "gen_ai.usage.input_tokens": end_json["usage"]["input"],
                "gen_ai.usage.output_tokens": end_json["usage"]["output"],
                "xr.cost_usd": end_json["cost_usd"],
            });
            (format!("chat {}", request.model.model), attributes, end_json["basis"] == "reported")
        }
        Entry::Intent { effect, approver, .. } => {
            (json!(effect)["effect"].as_str()?.to_owned(), json!({ "xr.approver": approver }), end_json["ok"] == true)
        }
        Entry::Refusal { effect, .. } => {
            (json!(effect)["effect"].as_str()?.to_owned(), json!({"xr.refused": true}), false)
        }
        _ => return None,
    })
}

fn key_values(attributes: Value) -> Vec<Value> {
    let typed = |(key, value): (&String, &Value)| {
        let value = match value {
            Value::String(text) => json!({ "stringValue": text }),
            Value::Bool(flag) => json!({ "boolValue": flag }),
            Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
            Value::Number(number) => json!({"intValue": number.to_string()}),
            _ => return None,
        };
        Some(json!({"key": key, "value": value}))
    };
    attributes.as_object().into_iter().flatten().filter_map(typed).collect()
}
