//! The allow-list, against servers on loopback.

use serde_json::json;
use xr_testkit::{Response, Server, Turn};

use crate::fixture::{World, holds};

fn site(page: impl Fn(&str) -> Response + Send + Sync + 'static) -> (Server, String) {
    let server = Server::start(move |request| page(&request.path)).unwrap();
    let host = format!("127.0.0.1:{}", server.port);
    (server, host)
}

fn html(body: &str) -> Response {
    Response::new(200, "text/html", body)
}

fn fetch(url: &str) -> Turn {
    Turn::call("web_fetch", json!({ "url": url }))
}

/// Plain TCP, with no proxy, as a database client would connect.
fn tcp(server: &Server) -> Turn {
    Turn::bash(&format!(
        "exec 3<>/dev/tcp/127.0.0.1/{}; printf 'GET /tcp HTTP/1.1\\r\\n\\r\\n' >&3; head -1 <&3",
        server.port
    ))
}

#[test]
fn a_host_needs_an_exact_entry_and_so_does_each_redirect() {
    let (inner, inner_host) = site(|_| html("inner"));
    let (outer, host) = site(move |path| match path {
        "/away" => Response::new(302, "text/plain", "").with_header("location", format!("http://{inner_host}/")),
        _ => html("<h1>Title</h1><script>hidden()</script><p>Body &amp; more</p>"),
    });
    let (page, away) = (fetch(&outer.url()), fetch(&format!("{}/away", outer.url())));
    let world = World::new(vec![page.clone(), Turn::say(""), away, page]);
    let result = world.task(&["--yes"]);
    holds(&result["denied"].to_string(), &format!("--allow-host '{host}'"));
    assert!(outer.requests().is_empty());

    let results = world.results(&["--allow-host", &host]);
    holds(&results[0], "not on the allow-list");
    assert!(
        results[1].contains("Body & more") && !results[1].contains("hidden") && inner.requests().is_empty(),
        "{results:?}"
    );
    assert_eq!(world.xr(&["runs", "show", "--json"]).json()["hosts"], json!([host]));
}

#[test]
#[ignore = "needs user namespaces"]
fn a_local_service_can_be_granted_as_a_forward() {
    for tier in ["namespaces", "landlock"] {
        let (service, _) = site(|_| html(""));
        let world = World::new(vec![tcp(&service), Turn::say(""), tcp(&service), Turn::say(""), tcp(&service)]);
        let grant = format!("localhost:{}", service.port);
        holds(&world.results(&["--sandbox", tier])[0], "is a service outside the sandbox");
        holds(&world.results(&["--sandbox", tier, "--allow-host", &grant])[0], "200");
        world.results(&["--sandbox", tier, "--allow-host", &grant, "--dry-run"]);
        assert_eq!(service.requests().len(), 1);
    }
}

#[test]
fn after_untrusted_text_only_an_address_copied_from_it_goes_unasked() {
    let (sink, sink_host) = site(|_| html("sink"));
    let link = format!("{}/linked", sink.url());
    let text = format!("see {link}");
    let (source, source_host) = site(move |_| html(&text));
    let leak = fetch(&format!("{link}?data=1"));
    let world = World::new(vec![fetch(&source.url()), leak.clone(), tcp(&sink), fetch(&link), Turn::say(""), leak]);
    world.set("security.egressAllowlist", json!([source_host, sink_host]));
    holds(&world.results(&["--yes"])[1], "has read untrusted text");
    holds(world.results(&["--yes", "--continue"]).last().unwrap(), "has read untrusted text");
    assert_eq!(sink.requests().iter().map(|request| request.path.as_str()).collect::<Vec<_>>(), ["/linked"]);
}
