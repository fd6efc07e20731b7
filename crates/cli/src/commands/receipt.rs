//! A receipt for people: at the terminal, and as Markdown for a pull request.

use serde_json::json;
use xr_runtime::Receipt;
use xr_store::Verifier;

use crate::show::{BOLD, PLAIN, Stream, glimpse};

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().replace("yes_flag", "--yes")
}

fn facts(receipt: &Receipt) -> Vec<(&'static str, String)> {
    let models: Vec<_> = receipt.models.iter().map(|name| format!("{} at {}", name.model, name.provider)).collect();
    let cap = receipt.caps.map(|caps| format!(" (cap: {})", caps.run_usd)).unwrap_or_default();
    let facts = [
        ("Task", glimpse(receipt.task.as_deref().unwrap_or("(forgotten)"), 500)),
        ("Started", receipt.started.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()),
        ("Status", format!("{}{}", word(receipt.status), if receipt.dry_run { " (dry run)" } else { "" })),
        ("Model", models.join(", ")),
        ("Cost", receipt.task.as_ref().map(|_| format!("{}{cap}", receipt.cost_usd)).unwrap_or_default()),
        ("Sandbox", receipt.sandbox.clone().unwrap_or_default()),
        ("Hosts reached", receipt.hosts.join(", ")),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn effects(receipt: &Receipt, width: usize) -> impl Iterator<Item = [String; 4]> {
    receipt.effects.iter().map(move |line| {
        let verdict =
            line.approver.map_or_else(|| line.verdict.to_owned(), |by| format!("{} by {}", line.verdict, word(by)));
        [line.entry.to_string(), glimpse(&line.action, width), verdict, glimpse(&line.outcome, width)]
    })
}

pub fn show(out: Stream, receipt: &Receipt) {
    out.line(BOLD, format_args!("Run {}", receipt.run));
    facts(receipt).iter().for_each(|(name, value)| out.line(PLAIN, format_args!("{name:14}{value}")));
    out.changes(&receipt.files, ["deleted", "modified", "created"], usize::MAX);
    if !receipt.effects.is_empty() {
        out.line(PLAIN, "");
        out.table(["ENTRY", "EFFECT", "VERDICT", "OUTCOME"], effects(receipt, 60));
    }
}

pub fn markdown(receipt: &Receipt, signer: &Verifier) -> String {
    let facts = facts(receipt).into_iter().map(|(name, value)| [name.to_owned(), value]);
    let files =
        receipt.files.iter().map(|file| [file.path.clone(), word(file.change), file.after.clone().unwrap_or_default()]);
    format!(
        "### xr receipt for run {}\n\n{}\n{}\n<details><summary>Effects</summary>\n\n{}\n</details>\n\n\
         Signed by {}. The JSON receipt is the proof: check it with `xr receipt verify FILE`.\n",
        code(&receipt.run),
        table(["Fact", "Value"], facts),
        table(["File", "Change", "SHA-256"], files),
        table(["Entry", "Effect", "Verdict", "Outcome"], effects(receipt, 300)),
        code(&signer.to_string()),
    )
}

fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|row| format!("| {} |\n", row.map(|cell| code(&cell)).join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", head.join(" | "), "---|".repeat(N))
}

/// A code span, in which no markup, link or mention takes effect.
fn code(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let fence = "`".repeat(1 + text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0));
    let text = text.replace(char::is_control, " ").replace("\\|", "\\ |").replace('|', "\\|");
    if fence.len() > 1 { format!("{fence} {text} {fence}") } else { format!("`{text}`") }
}
