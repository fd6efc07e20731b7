//! A small HTTP/1.1 server that remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::Turn;

#[derive(Clone, Debug)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub path: String,
    /// With lower-case names.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// The text of each tool result in a Chat request.
    pub fn tool_results(&self) -> Vec<String> {
        let json = self.json();
        let results = json["messages"].as_array().into_iter().flatten().filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap_or_default().to_owned()).collect()
    }

    /// The output limit, in whichever field the format keeps it.
    pub fn output_limit(&self) -> Option<u64> {
        let fields =
            ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];
        let json = self.json();
        fields.into_iter().chain(["/options/num_predict"]).find_map(|field| json.pointer(field)?.as_u64())
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Each part is sent after its pause.
    pub parts: Vec<(Duration, String)>,
    /// The connection is dropped before the body has ended.
    pub cut: bool,
}

impl Response {
    pub fn new(status: u16, content_type: &str, body: impl ToString) -> Self {
        let (headers, parts) =
            (vec![("content-type", content_type.to_owned())], vec![(Duration::ZERO, body.to_string())]);
        Self { status, headers, parts, cut: false }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::new(status, "application/json", body)
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Pauses before the part at `index`.
    pub fn pausing(mut self, index: usize, pause: Duration) -> Self {
        self.parts[index].0 = pause;
        self
    }

    pub fn cut_after(mut self, parts: usize) -> Self {
        self.parts.truncate(parts);
        Self { cut: true, ..self }
    }
}

/// Serves until dropped.
pub struct Server {
    pub port: u16,
    shared: Arc<Shared>,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Response + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    closed: AtomicBool,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Arc::new(Shared { answer: Box::new(answer), requests: Mutex::default(), closed: false.into() });
        let server = Self { port: listener.local_addr()?.port(), shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(Ordering::Relaxed)) {
                let shared = shared.clone();
                thread::spawn(move || serve(client, &shared));
            }
        });
        Ok(server)
    }

    /// Gives each turn once, in the format that the request's path names, and then "Done." for ever.
    pub fn scripted(turns: Vec<Turn>) -> io::Result<Self> {
        Self::start(move |request| turns.get(request.number).unwrap_or(&Turn::say("Done.")).answer(request))
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn serve(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut reader = BufReader::new(client.try_clone()?);
    while let Some(mut request) = read_request(&mut reader)? {
        {
            let mut requests = shared.requests.lock().unwrap_or_else(PoisonError::into_inner);
            request.number = requests.len();
            requests.push(request.clone());
        }
        let Response { status, headers, parts, cut } = (shared.answer)(&request);
        let headers: String = headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect();
        client.write_all(format!("HTTP/1.1 {status} X\r\n{headers}transfer-encoding: chunked\r\n\r\n").as_bytes())?;
        for (pause, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
            thread::sleep(*pause);
            client.write_all(format!("{:x}\r\n{part}\r\n", part.len()).as_bytes())?;
        }
        if cut {
            break;
        }
        client.write_all(b"0\r\n\r\n")?;
    }
    Ok(())
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Option<Request>> {
    let head =
        reader.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<Vec<_>>>()?;
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(None) };
    let headers = head[1..].iter().filter_map(|line| line.split_once(':'));
    let headers = headers.map(|(name, value)| (name.to_ascii_lowercase(), value.trim().to_owned())).collect();
    let mut request = Request { number: 0, path: path.to_owned(), headers, body: String::new() };
    let (length, mut body) =
        (request.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0), Vec::new());
    reader.take(length).read_to_end(&mut body)?;
    request.body = String::from_utf8_lossy(&body).into_owned();
    Ok((body.len() as u64 == length).then_some(request))
}
