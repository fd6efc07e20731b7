//! Questions, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::json;
use xr_testkit::{Response, Server, Turn};

use crate::fixture::{World, eventually, holds};

struct Seat {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<String>>,
    read: usize,
}

impl Seat {
    fn at(world: &World, arguments: &[&str], colour: bool) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let end = || rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, rustix::fs::Mode::empty()).unwrap();
        let mut command = world.prepare(arguments);
        command.env("NO_COLOR", if colour { "" } else { "1" });
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keyboard, screen) = (File::from(master), Arc::new(Mutex::new(String::new())));
        let (mut output, shared, mut chunk) = (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                shared.lock().unwrap().push_str(&String::from_utf8_lossy(&chunk[..length]));
            }
        });
        Self { child, keyboard, screen, read: 0 }
    }

    #[track_caller]
    fn sees(&mut self, text: &str) -> &mut Self {
        let mut found = None;
        eventually(text, || {
            found = self.screen.lock().unwrap()[self.read..].find(text);
            found.is_some()
        });
        self.read += found.unwrap() + text.len();
        self
    }

    fn types(&mut self, line: &str) -> &mut Self {
        writeln!(self.keyboard, "{line}").unwrap();
        self
    }

    fn leaves(&mut self) -> i32 {
        self.sees("sandbox: ").child.wait().unwrap().code().unwrap()
    }
}

fn with_caps(turns: Vec<Turn>) -> World {
    let world = World::new(turns);
    world.set("budget.perTaskUsd", json!(1));
    world
}

fn edit() -> Turn {
    Turn::call("edit", json!({"path": "a", "old_string": "1", "new_string": "2"}))
}

#[test]
fn a_question_shows_the_exact_effect_and_a_no_carries_its_reason() {
    let world = with_caps(vec![Turn::bash("touch b\ntouch c"), edit()]);
    world.set("security.requireApproval", json!(["shell", "write_file"])).file("a", "n=1\n");
    let mut seat = Seat::at(&world, &["a task"], false);
    seat.sees("? run: touch b\r\n  │ touch c").sees("It can be undone").sees("why:").types("use make");
    assert_eq!(seat.sees("? write a").sees("-n=1\r\n  +n=2").sees("why:").types("y").leaves(), 0);
    assert_eq!(world.last_request().tool_results(), ["Refused: the user said no: use make.", "Edited a."]);
    assert!(!world.has("b") && !seat.screen.lock().unwrap().contains('\x1b'));
}

#[test]
fn a_file_that_changes_while_its_question_waits_is_left_to_the_user() {
    let world = with_caps(vec![edit()]);
    world.set("security.requireApproval", json!(["write_file"])).file("a", "n=1\n").shell("chmod 600 a");
    let mut seat = Seat::at(&world, &["a task"], true);
    seat.sees("\x1b[32m+n=2").sees("why:");
    world.file("a", "n=1 by hand\n");
    seat.types("y").leaves();
    holds(&world.last_request().tool_results()[0], "changed while the question was open");
    world.xr(&["undo", "--yes"]).says("Nothing to undo");
    assert_eq!(
        (world.read("a").as_str(), world.work.join("a").metadata().unwrap().permissions().mode() & 0o777),
        ("n=1 by hand\n", 0o600)
    );
}

#[test]
fn a_key_typed_early_answers_nothing_and_ctrl_c_ends_a_question() {
    let world = with_caps(vec![Turn::bash("until [ -e go ]; do sleep 0.01; done"), edit()]);
    world.set("security.requireApproval", json!(["write_file"])).file("a", "1");
    let mut seat = Seat::at(&world, &["a task"], false);
    seat.sees("until").types("y").sees("y\r\n");
    world.file("go", "");
    crate::fixture::signal(&seat.sees("why:").child, rustix::process::Signal::INT);
    assert_eq!((seat.leaves(), world.read("a").as_str()), (130, "1"));
}

#[test]
fn a_host_is_asked_about_while_the_connection_waits_and_can_be_remembered() {
    let site = Server::start(|_| Response::new(200, "text/plain", "page")).unwrap();
    let (fetch, host) = (Turn::call("web_fetch", json!({"url": site.url()})), format!("127.0.0.1:{}", site.port));
    let world = with_caps(vec![fetch.clone(), Turn::say(""), fetch.clone(), Turn::say(""), fetch]);
    Seat::at(&world, &["a task"], false).sees(&format!("? connect to {host}")).sees("why:").types("p").leaves();
    holds(&world.results(&[])[0], "page");
    world.xr(&["grants", "remove", &host]).expect(0);
    holds(&world.results(&[])[0], "not on the allow-list");
    assert_eq!(site.requests().len(), 2);
}

#[test]
fn the_model_can_ask_for_a_folder_or_a_command_outside() {
    let request = |kind, value| Turn::call("request_access", json!({"kind": kind, "value": value, "reason": "needed"}));
    let world = with_caps(vec![
        request("dir", "../shared"),
        Turn::bash("touch ../shared/new"),
        request("command", "touch ../outside"),
    ]);
    let mut seat = Seat::at(world.file("../shared/old", ""), &["a task", "--yes"], false);
    seat.sees("? allow changes under").sees("The model says: needed").sees("why:").types("y");
    seat.sees("? run outside the sandbox: touch ../outside")
        .sees("It cannot be undone")
        .sees("why:")
        .types("y")
        .leaves();
    assert!(world.has("../shared/new") && world.has("../outside"));
    world.xr(&["undo", "--yes"]).expect(0);
    assert!(!world.has("../shared/new"));
}

#[test]
fn the_first_paid_use_asks_for_caps_and_a_cap_or_the_step_limit_pauses() {
    let world = World::new(vec![Turn::bash("true")]);
    let mut seat = Seat::at(&world, &["a task", "--max-steps", "1"], false);
    seat.sees("a run [$1.00]:")
        .types("lots")
        .sees("not an amount")
        .sees("]:")
        .types("0.001")
        .sees("a month [$10.00]:")
        .types("");
    seat.sees("Paused, since the cap for this run is $0.0010").sees("[y/N]").types("y");
    assert_eq!(seat.sees("limit of 1 steps").sees("[y/N]").types("y").leaves(), 0);
    let caps = world.xr(&["config", "get", "budget", "--json"]).json();
    assert_eq!([&caps["perTaskUsd"], &caps["monthlyUsd"]], [&json!(0.001), &json!(10.0)]);
    assert_eq!(Seat::at(&world, &["a task"], false).sees("Paused").sees("[y/N]").types("n").leaves(), 3);
}
