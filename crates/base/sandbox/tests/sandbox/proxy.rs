use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use xr_sandbox::Proxy;

use crate::fixture::gate;

/// Records all that one client sends, and answers once the client has finished.
async fn recorder(greeting: &'static str, answer: &'static str) -> (u16, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let record = async move {
        let (mut client, mut seen) = (listener.accept().await.unwrap().0, String::new());
        client.write_all(greeting.as_bytes()).await.unwrap();
        client.read_to_string(&mut seen).await.unwrap();
        client.write_all(answer.as_bytes()).await.unwrap();
        seen
    };
    (port, tokio::spawn(record))
}

/// Sends a request, with `LOGIN` replaced by the proxy's own header, and returns the whole answer.
async fn send(proxy: &Proxy, request: &str) -> String {
    let login = proxy.url().trim_start_matches("http://").split('@').next().unwrap();
    let header = format!("Proxy-Authorization: Basic {}", BASE64_STANDARD.encode(login));
    let (mut stream, mut answer) = (TcpStream::connect(proxy.address()).await.unwrap(), String::new());
    stream.write_all(request.replace('\n', "\r\n").replace("LOGIN", &header).as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer.replace('\r', "")
}

#[tokio::test]
async fn a_plain_connection_carries_one_request_to_the_approved_host() {
    let proxy = Proxy::start(gate(), &BTreeMap::new()).await.unwrap();
    for (framing, body) in [("Content-Length: 2", "hi"), ("Transfer-Encoding: chunked", "2\nhi\n0\n\n")] {
        let (port, seen) = recorder("", "HTTP/1.1 200 OK\r\nConnection: keep-alive\r\n\r\nok").await;
        let first =
            format!("POST http://allowed.test:{port}/a?b HTTP/1.1\nHost: other.test\nLOGIN\n{framing}\n\n{body}");

        let answer = send(&proxy, &format!("{first}GET http://other.test/ HTTP/1.1\nLOGIN\n\n")).await;

        assert_eq!(answer, "HTTP/1.1 200 OK\nConnection: close\n\nok");
        let expected = format!("POST /a?b HTTP/1.1\nHost: allowed.test:{port}\n{framing}\nConnection: close\n\n{body}");
        assert_eq!(seen.await.unwrap().replace('\r', ""), expected);
    }
}

#[tokio::test]
async fn bad_and_refused_requests_get_a_reason() {
    let proxy = Proxy::start(gate(), &BTreeMap::new()).await.unwrap();
    for (request, status, reason) in [
        ("CONNECT other.test:443 HTTP/1.1\n\n", "407", "password"),
        ("CONNECT other.test:443 HTTP/1.1\nProxy-Authorization: Basic eDp5\n\n", "407", "password"),
        ("CONNECT OTHER.test:443 HTTP/1.1\nLOGIN\n\n", "403", "other.test:443 was refused: not listed"),
        ("GET http://allowed.test@other.test/ HTTP/1.1\nLOGIN\n\n", "403", "other.test:80 was refused"),
        ("GET /relative HTTP/1.1\nLOGIN\n\n", "400", "full http:// URL"),
        (
            "PUT http://other.test/ HTTP/1.1\nLOGIN\nContent-Length: 1\nTransfer-Encoding: chunked\n\n",
            "400",
            "ambiguous",
        ),
    ] {
        let answer = send(&proxy, request).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(reason), "{answer}");
    }
    let unattended = Proxy::start(tokio::sync::mpsc::channel(1).0, &BTreeMap::new()).await.unwrap();
    assert!(send(&unattended, "CONNECT allowed.test:443 HTTP/1.1\nLOGIN\n\n").await.starts_with("HTTP/1.1 403"));
}

#[tokio::test]
async fn the_users_own_proxy_carries_only_approved_connections() {
    let (port, seen) = recorder("HTTP/1.1 200 OK\r\n\r\n", "pong").await;
    let env = BTreeMap::from([("HTTPS_PROXY".to_owned(), format!("http://me:p%40ss@127.0.0.1:{port}"))]);
    let proxy = Proxy::start(gate(), &env).await.unwrap();

    assert!(send(&proxy, "CONNECT other.test:443 HTTP/1.1\nLOGIN\n\n").await.starts_with("HTTP/1.1 403"));
    assert!(send(&proxy, &format!("CONNECT allowed.test:{port} HTTP/1.1\nLOGIN\n\nping")).await.ends_with("\n\npong"));

    let (target, login) = (format!("allowed.test:{port}"), BASE64_STANDARD.encode("me:p@ss"));
    let expected =
        format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nProxy-Authorization: Basic {login}\r\n\r\nping");
    assert_eq!(seen.await.unwrap(), expected);
}
