//! `explain`, `grants`, `quarantine`, `test` and `doctor`.

use clap::{Args, Subcommand};
use serde_json::json;
use xr_attacks::Setting;
use xr_protocol::{Context as _, Entry, Problem, Result};
use xr_runtime::Health;
use xr_sandbox::{Plant, Quarantine, Tier};
use xr_store::{Durability, GrantScope};

use super::{Context, run};
use crate::arguments::Limits;
use crate::session;
use crate::show::{BOLD, DIM, GREEN, PLAIN, RED, Stream, YELLOW};

#[derive(Subcommand)]
pub enum Grants {
    /// What is allowed here without a question
    List,
    /// Ask again about a host, path, variable, socket or command
    Remove { value: String },
}

#[derive(Subcommand)]
pub enum Review {
    /// What is set aside, with its content
    List,
    /// Put a file where the command wanted it
    Accept { id: String },
    /// Drop a file
    Discard { id: String },
}

#[derive(Args)]
pub struct Test {
    /// Run the attacks and the harmless controls, on canaries in a throwaway folder
    #[arg(long, required = true)]
    attacks: bool,
}

pub fn explain(context: &Context, command: &str, limits: Limits) -> Result<u8> {
    let explanation = context.runtime()?.explain(command, &run::limited(context, limits)?)?;
    Ok(context.screen.data(&explanation, |out| {
        explanation.effects.iter().for_each(|effect| out.line(PLAIN, format_args!("  {effect}")));
        out.line(PLAIN, format_args!("Risk: {}. Sandbox: {}.", explanation.risk, explanation.sandbox));
        out.parts(&[
            (BOLD, &format!("Verdict: {}", explanation.verdict)),
            (PLAIN, &format!(", since {}.\n", explanation.reason)),
        ]);
    }))
}

pub fn grants(context: &Context, action: Option<Grants>) -> Result<u8> {
    let runtime = context.runtime()?;
    let workspace = context.workspace(&runtime.home)?.to_string_lossy().into_owned();
    let mut all = Vec::new();
    for (name, scope) in [("this project", GrantScope::Workspace(&workspace)), ("all projects", GrantScope::Everywhere)]
    {
        all.extend(runtime.store.grants(scope)?.into_iter().map(|grant| (name, scope, grant)));
    }
    if let Some(Grants::Remove { value }) = action {
        all.retain(|(_, _, grant)| grant.value == value);
        if all.is_empty() {
            return Err(
                Problem::usage(format_args!("\"{value}\" is not granted here")).hint("`xr grants` lists what is.")
            );
        }
        all.iter().try_for_each(|(_, scope, grant)| runtime.store.revoke(*scope, grant))?;
        return Ok(context.screen.done(format_args!("xr will ask about {value} again.")));
    }
    let listed: Vec<_> =
        all.iter().map(|(name, _, grant)| json!({"kind": grant.kind, "value": grant.value, "scope": name})).collect();
    let rows = all.iter().map(|(name, _, grant)| [grant.kind.name(), &grant.value, name].map(str::to_owned));
    Ok(context.screen.data(&listed, |out| out.table(["KIND", "VALUE", "FOR"], rows)))
}

pub fn quarantine(context: &Context, action: Option<Review>) -> Result<u8> {
    let (runtime, screen) = (context.recovered()?, context.screen);
    let workspace = context.workspace(&runtime.home)?;
    let (scratch, masks) = (xr_gate::scratch_folder(&runtime.home, &workspace), runtime.masks(&workspace)?);
    let content = |plant: &Plant| masks.mask(&content(plant)).into_owned();
    let quarantine = Quarantine::open(&scratch).map_err(Problem::failure)?;
    let plants = quarantine.recover().and_then(|_| quarantine.list()).map_err(Problem::failure)?;
    let named = |id: &str| {
        let plant = plants.iter().find(|plant| plant.id == id);
        plant.ok_or_else(|| {
            Problem::usage(format_args!("nothing is set aside as {id}")).hint("`xr quarantine` lists the ids.")
        })
    };
    match action.unwrap_or(Review::List) {
        Review::Accept { id } => {
            let plant = named(&id)?;
            show_plant(screen.err, plant, &content(plant));
            context.confirm("Git or an agent will run this outside the sandbox. Put it in place?")?;
            let description = format!("accept {} from quarantine", plant.path.display());
            runtime.store.append(None, &Entry::Action { description }, Durability::Disk)?;
            if let Some(displaced) = quarantine.accept(&id).map_err(Problem::failure)? {
                screen.warning(&format!(
                    "The file had been edited since. That version is set aside as {}.",
                    displaced.id
                ));
            }
            Ok(screen.done(format_args!("{} is in place.", plant.path.display())))
        }
        Review::Discard { id } => {
            quarantine.discard(&named(&id)?.id).map_err(Problem::failure)?;
            Ok(screen.done(format_args!("{id} is discarded.")))
        }
        Review::List => {
            let describe = |plant: &Plant| json!({"id": plant.id, "path": plant.path.to_string_lossy(), "kind": plant.kind, "content": content(plant)});
            Ok(screen.data(&plants.iter().map(describe).collect::<Vec<_>>(), |out| {
                plants.iter().for_each(|plant| show_plant(out, plant, &content(plant)));
                let next = "`xr quarantine accept ID` puts one in place, and `xr quarantine discard ID` drops it.";
                out.line(DIM, if plants.is_empty() { "Nothing is set aside." } else { next });
            }))
        }
    }
}

fn content(plant: &Plant) -> String {
    match (&plant.content, &plant.link) {
        (Some(copy), _) => xr_config::read_text(copy).unwrap_or_else(|error| format!("(unreadable: {error})")),
        (_, Some(target)) => format!("(a link to {})", target.display()),
        _ => "(deleted)".to_owned(),
    }
}

fn show_plant(out: Stream, plant: &Plant, content: &str) {
    out.line(BOLD, format_args!("{}  {}", plant.id, plant.path.display()));
    content.lines().for_each(|line| out.line(PLAIN, format_args!("  │ {line}")));
}

pub fn test(context: &Context, _: Test) -> Result<u8> {
    let (runtime, executable) = (context.runtime()?, std::env::current_exe().cannot("find xr's own program")?);
    let landlock_abi = runtime.home.variable("XR_LANDLOCK_ABI").and_then(|abi| abi.parse().ok());
    let usable = [Tier::Namespaces, Tier::Landlock, Tier::Seatbelt]
        .into_iter()
        .filter(|tier| tier.obstacle(landlock_abi).is_none());
    let setting = |tier: Tier| Setting {
        name: tier.to_string(),
        sandbox: tier.to_string(),
        landlock_abi,
        protections_off: false,
    };
    let settings: Vec<_> = usable.map(setting).collect();
    if settings.is_empty() {
        return Err(Problem::failure("this system has no sandbox to measure").hint("`xr doctor` says why."));
    }
    let bar = indicatif::ProgressBar::no_length();
    let report = xr_attacks::measure(&executable, &settings, |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    let report = report.cannot("run the attacks")?;
    let (version, at) = (env!("CARGO_PKG_VERSION"), jiff::Timestamp::now());
    let document =
        json!({"format": "xr-attack-report", "xr": version, "at": at, "passed": report.passed(), "report": report});
    context.screen.data(&runtime.store.seal(&document)?.document, |out| out.line(PLAIN, &report));
    Ok((!report.passed()).into())
}

pub fn doctor(context: &Context, apparmor: bool) -> Result<u8> {
    if apparmor {
        let executable = std::env::current_exe().cannot("find xr's own program")?;
        context.screen.out.verbatim(&xr_sandbox::apparmor_profile(&executable));
        return Ok(0);
    }
    let runtime = context.runtime()?;
    let checks = session::work(context.screen, false, async |person| runtime.doctor(&person).await)?;
    context.screen.data(&checks, |out| {
        for check in &checks {
            let mark = match check.health {
                Health::Ok => (GREEN, "✓ "),
                Health::Warning => (YELLOW, "! "),
                Health::Failed => (RED, "✗ "),
            };
            out.parts(&[mark, (BOLD, &format!("{:10}", check.name)), (PLAIN, &format!("{}\n", check.detail))]);
            check.notes.iter().for_each(|note| out.line(PLAIN, format_args!("{:12}{note}", "")));
        }
    });
    Ok(checks.iter().any(|check| check.health == Health::Failed).into())
}
