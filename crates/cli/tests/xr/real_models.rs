//! A real model changes a real file: built in, behind Ollama, and behind llama-server.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::json;

use crate::fixture::{Ran, World, eventually};

const MODEL: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
const TASK: &str = "Create hello.txt with the text: Hello, world";

/// The model's folder in the standard cache, where `scripts/test` has put it.
fn weights() -> PathBuf {
    let located =
        xr_infer::Hub::from_env().locate(MODEL).unwrap().expect("run scripts/test, which downloads the model");
    located.path().parent().unwrap().to_owned()
}

fn completes_the_task(world: &World, provider: &str, model: &str) {
    let ran = world.xr(&[TASK, "--provider", provider, "--model", model, "--max-steps", "4", "--json"]);
    assert_eq!(ran.json()["status"], "done", "{}", ran.stdout);
    assert_eq!((world.read("hello.txt").trim(), &ran.json()["cost_usd"]), ("Hello, world", &json!(0.0)));
    world.xr(&["undo", "--yes"]).expect(0);
    assert!(!world.has("hello.txt"));
}

/// A server on a free port of loopback, ended with the test.
struct Served(Child, u16);

impl Served {
    fn start(world: &World, program: &str, set_up: impl FnOnce(&mut std::process::Command, u16)) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = world.command(program);
        set_up(command.stdout(Stdio::null()).stderr(Stdio::null()), port);
        let served = Self(command.spawn().unwrap(), port);
        eventually(program, || TcpStream::connect(("127.0.0.1", port)).is_ok());
        served
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        // Unlike a kill, this lets Ollama end the runner that it started.
        crate::fixture::signal(&self.0, rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

#[test]
#[cfg(feature = "builtin")]
#[ignore = "needs SmolLM2-1.7B-Instruct, a 3.4 GB download"]
fn the_built_in_model_completes_a_task() {
    completes_the_task(&World::new(vec![]), "builtin", weights().to_str().unwrap());
}

#[test]
#[ignore = "needs XR_TEST_OLLAMA, XR_TEST_LLAMA_SERVER and SmolLM2-1.7B-Instruct"]
fn ollama_and_llama_server_each_complete_a_task() {
    let [ollama, llama_server] =
        ["XR_TEST_OLLAMA", "XR_TEST_LLAMA_SERVER"].map(|name| std::env::var(name).expect(name));
    let world = World::new(vec![]);
    let server = Served::start(&world, &ollama, |command, port| {
        command.arg("serve").env("OLLAMA_HOST", format!("127.0.0.1:{port}")).env("OLLAMA_NO_CLOUD", "1");
    });
    // Ollama refuses links that lead out of a model's folder, and the cache consists of them.
    world.shell(&format!("cp -rL '{}' ../model; echo 'FROM .' >../model/Modelfile", weights().display()));
    let (mut create, address) = (world.command(&ollama), format!("127.0.0.1:{}", server.1));
    create.args(["create", "smollm2", "-q", "q8_0"]).env("OLLAMA_HOST", &address).current_dir(world.root.join("model"));
    Ran::from(create.output().unwrap()).expect(0);
    world.set(
        "providers.ollama",
        json!({"baseUrl": format!("http://{address}"), "models": {"smollm2": {"temperature": 0}}}),
    );
    completes_the_task(&world, "ollama", "smollm2");
    drop(server);

    // The quantised weights are the smaller of the two large blobs, if Ollama has kept the original.
    let gguf = world.shell(
        "for blob in ~/.ollama/models/blobs/*; do [ \"$(head -c4 $blob)\" = GGUF ] && ls -s $blob; done | sort -n",
    );
    let gguf = gguf.split_whitespace().nth(1).unwrap();
    let server = Served::start(&world, &llama_server, |command, port| {
        command.args(["--model", gguf, "--ctx-size", "4096", "--host", "127.0.0.1", "--port", &port.to_string()]);
    });
    let url = format!("http://127.0.0.1:{}", server.1);
    eventually("the model loads", || {
        world.command("curl").args(["-sf", &format!("{url}/health")]).output().unwrap().status.success()
    });
    world.set("providers.llamacpp", json!({"baseUrl": format!("{url}/v1"), "models": {"smollm2": {"temperature": 0}}}));
    completes_the_task(&world, "llamacpp", "smollm2");
}
