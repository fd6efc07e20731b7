//! What history costs: the baseline of 100,000 files, cold and warm, and a one-file step among none and among them all.
//!
//! Cold means an empty history. The files themselves are in the page cache.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use xr_snapshot::{History, Tracker};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FILES: usize = 100_000;
const FILES_PER_FOLDER: usize = 20;
const STEPS: u32 = 2000;

struct Project {
    history: History,
    workspace: PathBuf,
}

impl Project {
    fn create(top: &Path, files: usize) -> Result<Self> {
        let workspace = top.join("work");
        fs::create_dir_all(&workspace)?;
        for number in 0..files {
            let folder = number / FILES_PER_FOLDER;
            let folder = workspace.join(format!("package{}/module{folder}", folder / 50));
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(format!("file{number}.txt")), format!("{number:09}\n").repeat(100))?;
        }
        Ok(Self { history: History::open(top.join("history"))?, workspace: workspace.canonicalize()? })
    }

    /// Starts a run, and returns once its first, empty, command is recorded.
    fn start(&self, run: &str) -> Result<Tracker> {
        let began = Instant::now();
        let mut tracker = Tracker::start(&self.history, std::slice::from_ref(&self.workspace), run)?;
        let returned = began.elapsed();
        let turn = tracker.before(0, &[])?;
        println!("{run}: start returns in {returned:.2?}, the first turn comes in {:.2?}", began.elapsed());
        tracker.after(turn, false)?;
        Ok(tracker)
    }

    /// The time of `before` and `after`, without that of the write between them.
    fn step(&self, tracker: &mut Tracker, step: u32) -> Result<Duration> {
        let began = Instant::now();
        let turn = tracker.before(step, &[])?;
        let before = began.elapsed();
        fs::write(self.workspace.join("edited.txt"), format!("step {step}\n").repeat(100))?;
        let began = Instant::now();
        assert_eq!(tracker.after(turn, false)?.len(), 1);
        Ok(before + began.elapsed())
    }
}

fn finish(label: &str, tracker: Tracker) -> Result<()> {
    let began = Instant::now();
    tracker.finish()?;
    println!("{label}: finish takes {:.2?}", began.elapsed());
    Ok(())
}

fn main() -> Result<()> {
    let top = tempfile::tempdir()?;
    let empty = Project::create(&top.path().join("empty"), 0)?;
    let full = Project::create(&top.path().join("full"), FILES)?;
    // The new files reach the disk first, and grow old enough for the stat cache.
    rustix::fs::sync();
    thread::sleep(Duration::from_millis(100));

    finish("100,000 files, cold", full.start("100,000 files, cold")?)?;
    let mut runs = [("100,000 files, warm", &full), ("no files", &empty)]
        .into_iter()
        .map(|(label, project)| Ok((label, project, project.start(label)?, Vec::new())))
        .collect::<Result<Vec<_>>>()?;
    // The two alternate, so that other load on the machine falls on both alike.
    for step in 1..=STEPS {
        for (_, project, tracker, times) in &mut runs {
            times.push(project.step(tracker, step)?);
        }
    }
    for (label, _, tracker, mut times) in runs {
        times.sort();
        let (median, mean) = (times[times.len() / 2], times.iter().sum::<Duration>() / STEPS);
        println!("{label}: a step takes {median:.2?} (median), {mean:.2?} (mean)");
        finish(label, tracker)?;
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .filter_map(|line| line.strip_prefix("VmHWM:"))
        .for_each(|peak| println!("peak memory: {}", peak.trim()));
    Ok(())
}
