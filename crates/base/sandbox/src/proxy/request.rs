//! Reads a client's request, and forwards exactly one plain-HTTP exchange on a connection.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::{Host, Position, Url};

use super::upstream::Upstream;

const LONGEST_HEAD: u64 = 64 * 1024;
const MOST_HEADERS: usize = 128;
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "proxy-authorization", "upgrade", "host"];

pub struct Request {
    pub host: String,
    pub port: u16,
    pub authorization: Vec<u8>,
    /// Absent for a tunnel.
    pub plain: Option<Plain>,
}

pub struct Plain {
    method: String,
    url: Url,
    headers: Vec<u8>,
    body: Body,
}

enum Body {
    Length(u64),
    Chunked,
}

impl Request {
    pub fn parse(head: &[u8]) -> Result<Self, &'static str> {
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let complete = parsed.parse(head).is_ok_and(|status| status.is_complete());
        let (true, Some(method), Some(target)) = (complete, parsed.method, parsed.path) else {
            return Err("this is not an HTTP/1 request");
        };
        let tunnel = method == "CONNECT";
        let url = if tunnel { Url::parse(&format!("https://{target}")) } else { Url::parse(target) };
        let url =
            url.ok().filter(|url| tunnel || url.scheme() == "http").ok_or("send CONNECT or a full http:// URL")?;
        let host = match url.host().ok_or("the URL has no host")? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let values = |name| parsed.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        let authorization =
            values("proxy-authorization").next().map(|header| header.value.to_vec()).unwrap_or_default();

        // If the server could frame the body differently, part of it could pass for a second request.
        let (lengths, codings): (Vec<_>, Vec<_>) =
            (values("content-length").collect(), values("transfer-encoding").collect());
        let body = match (lengths.as_slice(), codings.as_slice()) {
            ([], []) => Some(Body::Length(0)),
            ([length], []) => number(length.value, 10).map(Body::Length),
            ([], [coding]) if coding.value.eq_ignore_ascii_case(b"chunked") => Some(Body::Chunked),
            _ => None,
        };
        let body = body.ok_or("the body's length is ambiguous")?;
        let port = url.port_or_known_default().ok_or("the URL has no port")?;
        let plain = (!tunnel).then(|| Plain { method: method.into(), url, headers: end_to_end(parsed.headers), body });
        Ok(Self { host, port, authorization, plain })
    }

    pub fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl Plain {
    pub async fn exchange(
        &self,
        client: BufReader<TcpStream>,
        server: BufReader<TcpStream>,
        upstream: Option<&Upstream>,
    ) -> io::Result<()> {
        let (from_client, mut to_client) = tokio::io::split(client);
        let (from_server, mut to_server) = tokio::io::split(server);
        let (host, path) = (
            &self.url[Position::BeforeHost..Position::AfterPort],
            &self.url[Position::BeforePath..Position::AfterQuery],
        );
        let (origin, login) =
            upstream.map(|upstream| (format!("http://{host}"), upstream.login_header())).unwrap_or_default();
        // The Host header comes from the approved URL, so that it cannot name another site on the same server.
        let start = format!("{} {origin}{path} HTTP/1.1\r\nHost: {host}\r\n{login}", self.method);
        to_server.write_all(&[start.as_bytes(), &self.headers].concat()).await?;

        let upload = async {
            let mut from_client = BufReader::new(from_client);
            // A server may answer and close before it has read the body, and that answer is still wanted.
            let _ = self.body.copy(&mut from_client, &mut to_server).await;
            tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
            to_server.shutdown().await?;
            std::future::pending().await
        };
        let download = async {
            let mut from_server = BufReader::new(from_server);
            relay_response_head(&mut from_server, &mut to_client).await?;
            tokio::io::copy_buf(&mut from_server, &mut to_client).await?;
            to_client.shutdown().await
        };
        tokio::select! {
            failed = upload => failed,
            finished = download => finished,
        }
    }
}

impl Body {
    async fn copy(&self, from: &mut (impl AsyncBufRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        if let Self::Length(length) = *self {
            return tokio::io::copy_buf(&mut from.take(length), to).await.map(drop);
        }
        loop {
            let line = read_line(from).await?;
            let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
            let size = number(digits, 16).ok_or(io::ErrorKind::InvalidData)?;
            to.write_all(format!("{size:x}\r\n").as_bytes()).await?;
            tokio::io::copy_buf(&mut from.take(size), to).await?;
            to.write_all(b"\r\n").await?;
            if size == 0 {
                return Ok(());
            }
            read_line(from).await?;
        }
    }
}

/// Passes on interim responses, then the final head, changed to tell the client not to reuse the connection.
async fn relay_response_head(
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    loop {
        let head = read_head(from).await?;
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).map_err(io::Error::other)?;
        if response.code.is_some_and(|code| code >= 200) {
            let status_line = head.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
            return to.write_all(&[status_line, &end_to_end(response.headers)].concat()).await;
        }
        to.write_all(&head).await?;
    }
}

fn end_to_end(headers: &[httparse::Header]) -> Vec<u8> {
    let kept = headers.iter().filter(|header| !HOP_BY_HOP.iter().any(|name| header.name.eq_ignore_ascii_case(name)));
    let mut block: Vec<u8> =
        kept.flat_map(|header| [header.name.as_bytes(), b": ", header.value, b"\r\n"].concat()).collect();
    block.extend(b"Connection: close\r\n\r\n");
    block
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok().filter(|text| !text.starts_with('+'))?, radix).ok()
}

async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    from.take(LONGEST_HEAD).read_until(b'\n', &mut line).await?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub async fn read_head(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut from = from.take(LONGEST_HEAD);
    let mut head = Vec::new();
    loop {
        let line = read_line(&mut from).await?;
        head.extend(&line);
        if line.trim_ascii().is_empty() {
            return Ok(head);
        }
    }
}
