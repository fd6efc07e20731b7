//! `log`, `verify-log` and `receipt`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::json;
use xr_protocol::{Entry, Message, Problem, Result};
use xr_store::{Checkpoint, LogQuery, Record, Verdict, Verifier};

use super::{Context, history, read_named, receipt};
use crate::show::{GREEN, PLAIN, RED, glimpse, local_time, thousands};

#[derive(Args)]
pub struct Log {
    #[command(subcommand)]
    action: Option<LogAction>,
    /// Only this run's entries
    #[arg(long)]
    run: Option<String>,
    /// Only one kind, such as intent, refusal or request
    #[arg(long)]
    kind: Option<String>,
    /// Only entries that hold this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only the newest so many
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u64,
}

#[derive(Subcommand)]
enum LogAction {
    /// Print the signed head; keep it elsewhere, for verify-log --checkpoint
    Checkpoint,
    /// Print the public key, for receipt verify --key
    Key,
}

#[derive(Args)]
pub struct Receipt {
    #[command(subcommand)]
    action: Option<ReceiptAction>,
    /// [default: this folder's last run]
    run: Option<String>,
    /// Print Markdown for a pull request
    #[arg(long, global = true)]
    markdown: bool,
}

#[derive(Subcommand)]
enum ReceiptAction {
    /// Check a receipt or an attack report, on any machine
    Verify {
        file: PathBuf,
        /// Accept only this signer: a key from `xr log key`, or a file that holds one
        #[arg(long)]
        key: Option<String>,
    },
}

pub fn log(context: &Context, Log { action, run, kind, search, limit }: Log) -> Result<u8> {
    let (store, screen) = (context.runtime()?.store, context.screen);
    let key = store.verifier().to_string();
    match action {
        Some(LogAction::Key) => Ok(screen.data(&json!({ "key": key }), |out| out.line(PLAIN, &key))),
        Some(LogAction::Checkpoint) => {
            let checkpoint = store.checkpoint()?;
            let note = checkpoint.to_string();
            Ok(screen
                .data(&json!({"size": checkpoint.size, "checkpoint": note, "key": key}), |out| out.verbatim(&note)))
        }
        None => {
            let run = run.map(|prefix| store.run(&prefix)).transpose()?.map(|run| run.id);
            let records = store.records(&LogQuery { run, kind, containing: search, limit: Some(limit) })?;
            let row = |record: &Record| {
                let run = record.run.as_ref().map(ToString::to_string).unwrap_or_default();
                let detail = record.entry.as_ref().map_or_else(|| "(erased)".to_owned(), detail);
                [record.seq.to_string(), local_time(record.at), run, record.kind.clone(), glimpse(&detail, 80)]
            };
            Ok(screen
                .data(&records, |out| out.table(["ENTRY", "TIME", "RUN", "KIND", "DETAIL"], records.iter().map(row))))
        }
    }
}

fn detail(entry: &Entry) -> String {
    match entry {
        Entry::Key { verifier: text } | Entry::Prompt { system: text, .. } | Entry::Action { description: text } => {
            text.clone()
        }
        Entry::Start(start) => start.task.clone(),
        Entry::Message { message: Message::User(message), .. } => format!("user: {}", message.text),
        Entry::Message { message: Message::Tool(result), .. } => format!("{}: {}", result.name, result.text),
        Entry::Message { message: Message::Assistant(reply), .. } => reply
            .calls
            .iter()
            .fold(format!("model: {}", reply.text), |text, call| format!("{text} [{}]", call.summary())),
        Entry::Intent { effect, .. } => effect.to_string(),
        Entry::Outcome { of, ok, detail } => format!("{of} {} {detail}", if *ok { "done" } else { "failed" }),
        Entry::Refusal { effect, reason } => format!("{effect}: {reason}"),
        Entry::Request(request) => format!("{}, holding {}", request.model.model, request.held_usd),
        Entry::Settlement { of, cost_usd, basis, .. } => format!("{of} cost {cost_usd} ({basis:?})").to_lowercase(),
        Entry::Caps { caps } => format!("{} a run, {} a day, {} a month", caps.run_usd, caps.day_usd, caps.month_usd),
        Entry::Remembered { grant, scope } | Entry::Revoked { grant, scope } => format!("{grant} ({scope})"),
        Entry::SetAside { paths } => paths.join(", "),
        Entry::End(result) => format!("{}, {}", result.status.name(), result.cost_usd),
        Entry::Undo { redo, changes, .. } => format!("{} {} files", if *redo { "redo" } else { "undo" }, changes.len()),
        Entry::Erasure { of } => format!("run {of}"),
        Entry::BudgetReset { month, spent_usd } => format!("{month}, at {spent_usd}"),
    }
}

pub fn verify(context: &Context, checkpoint: Option<&Path>) -> Result<u8> {
    let parse = |text: String| {
        let in_json = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
        in_json["checkpoint"].as_str().unwrap_or(&text).parse::<Checkpoint>()
    };
    let checkpoint = checkpoint.map(|path| read_named(path).and_then(parse)).transpose()?;
    let verdict = context.runtime()?.store.verify(checkpoint.as_ref())?;
    let intact = matches!(verdict, Verdict::Intact { .. });
    let mut report = json!(verdict);
    report["intact"] = intact.into();
    context.screen.data(&report, |out| match verdict {
        Verdict::Broken { entry, reason } => {
            out.line(RED, format_args!("✗ The log is broken at entry {entry}: {reason}."))
        }
        Verdict::Intact { entries, erased } => {
            let erased = if erased > 0 { format!(", {} of them erased", thousands(erased)) } else { String::new() };
            let extends = if checkpoint.is_some() { ", and extends the checkpoint" } else { "" };
            out.line(GREEN, format_args!("✓ The log is intact ({} entries{erased}){extends}.", thousands(entries)));
        }
    });
    Ok((!intact).into())
}

pub fn receipt(context: &Context, Receipt { action, run, markdown }: Receipt) -> Result<u8> {
    let out = context.screen.out;
    let Some(ReceiptAction::Verify { file, key }) = action else {
        let (runtime, run) = history::find(context, run.as_deref())?;
        let (receipt, sealed) = runtime.receipt(&run)?;
        match markdown {
            true => out.parts(&[(PLAIN, &receipt::markdown(&receipt, &sealed.signer))]),
            false if context.screen.json => context.screen.print_json(&sealed.document),
            false => out.verbatim(&format!("{:#}\n", sealed.document)),
        }
        return Ok(0);
    };
    let pin = |key: String| if Path::new(&key).is_file() { read_named(key.as_ref())? } else { key }.parse::<Verifier>();
    let pinned = key.map(pin).transpose()?;
    let (signer, receipt) = xr_runtime::Receipt::verify(&read_named(&file)?, pinned).map_err(|problem| Problem {
        message: format!("{} is not valid: {}", file.display(), problem.message),
        ..problem
    })?;
    let report = json!({"valid": true, "signer": signer.to_string(), "pinned": pinned.is_some(), "receipt": receipt});
    Ok(context.screen.data(&report, |out| match &receipt {
        Some(receipt) if markdown => out.parts(&[(PLAIN, &receipt::markdown(receipt, &signer))]),
        _ => {
            out.line(GREEN, format_args!("✓ Valid, and signed by {signer}."));
            if pinned.is_none() {
                out.line(PLAIN, "Anyone can make a key. To know whose this is, pin the one you expect with --key.");
            }
            receipt.iter().for_each(|receipt| receipt::show(out, receipt));
        }
    }))
}
