//! A hub on loopback. Like the real one, it redirects large files to another origin.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sha2::Digest;

pub const REPO: &str = "acme/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub const WEIGHTS: &str = "model.safetensors";
/// What `git hash-object` prints for a file that holds `{}`.
const EMPTY_OBJECT_HASH: &str = "9e26dfeeb6e641a33dae4961196235bdb965b21b";

#[derive(Default)]
pub struct State {
    pub weights_name: String,
    /// Gated: the listing is open, and the files are not.
    pub gated: bool,
    pub ignores_ranges: bool,
    /// The connection drops when the weights reach this offset.
    pub cut_at: Option<usize>,
    /// This file is served with its first byte changed.
    pub corrupt: Option<&'static str>,
    pub weight_bytes_sent: usize,
    /// For each request: whether it went to the storage origin, and whether it held a token.
    pub requests: Vec<(bool, bool)>,
}

pub struct LoopbackHub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

pub fn weights() -> Vec<u8> {
    (0..300_000_u32).map(|index| (index % 251) as u8).collect()
}

impl LoopbackHub {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State { weights_name: WEIGHTS.into(), ..State::default() }));
        let storage = listen(state.clone(), None);
        Self { endpoint: listen(state.clone(), Some(storage)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the server has not panicked")
    }
}

fn listen(state: Arc<Mutex<State>>, storage: Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    let origin = format!("http://{}", listener.local_addr().expect("a bound address"));
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            answer(stream, &mut state.lock().expect("no test has panicked"), storage.as_deref());
        }
    });
    origin
}

fn answer(mut stream: TcpStream, state: &mut State, storage: Option<&str>) {
    let head: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let header = |prefix| head.iter().find_map(|line| line.strip_prefix(prefix));
    let request: Vec<_> = head.iter().take(1).flat_map(|line| line.split(' ')).collect();
    let [method, path, _] = request[..] else { return };
    state.requests.push((storage.is_none(), header("authorization:").is_some()));

    let file = path.strip_prefix(&format!("/{REPO}/resolve/{COMMIT}/"));
    let api = path.strip_prefix(&format!("/api/models/{REPO}/"));
    let small = |name| json!({"type": "file", "path": name, "size": 2, "oid": EMPTY_OBJECT_HASH});
    let json = |value: Value| value.to_string().into_bytes();
    let (mut status, extra, mut body) = match (api, file, storage) {
        (Some("revision/main"), ..) => (200, String::new(), json(json!({"sha": COMMIT}))),
        (Some("page2"), ..) => {
            let lfs = json!({"oid": hex::encode(sha2::Sha256::digest(weights()))});
            let entry = json!({"path": state.weights_name, "size": weights().len(), "oid": COMMIT, "lfs": lfs});
            (200, String::new(), json(json!([entry])))
        }
        (Some(_), ..) => {
            let entries = ["README.md", "config.json", "tokenizer.json", "tokenizer_config.json"].map(small);
            (200, format!("link: </api/models/{REPO}/page2>; rel=\"next\"\r\n"), json(json!(entries)))
        }
        (_, Some(_), _) if state.gated => (401, String::new(), Vec::new()),
        (_, Some(name), _) if name.ends_with(".json") => (200, String::new(), b"{}".to_vec()),
        (_, Some(_), Some(storage)) => (302, format!("location: {storage}{path}\r\n"), Vec::new()),
        (_, Some(_), None) => (200, String::new(), weights()),
        _ => (404, String::new(), Vec::new()),
    };
    if status == 200 && file.is_some() && file == state.corrupt {
        body[0] ^= 1;
    }

    let (mut start, mut end) = (0, body.len());
    if method == "HEAD" {
        end = 0;
    } else if storage.is_none() {
        if let Some(range) = header("range: bytes=").filter(|_| !state.ignores_ranges) {
            (status, start) = (206, range.trim_end_matches('-').parse().expect("an offset"));
        }
        end = state.cut_at.unwrap_or(end);
        state.weight_bytes_sent += end - start;
    }
    let length = body.len() - start;
    let head = format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\nconnection: close\r\n{extra}\r\n");
    // The client may have gone.
    let _ = stream.write_all(&[head.as_bytes(), &body[start..end]].concat());
}
