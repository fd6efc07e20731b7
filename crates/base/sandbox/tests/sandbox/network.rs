use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use xr_sandbox::{Blocked, Grant, Killer, Sandbox, Tier};

use crate::fixture::*;

/// A service of the user's, which tells its secret to anyone who connects.
fn host_service() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| drop(client.write_all(SECRET.as_bytes())))
    });
    port
}

fn host_socket(address: SocketAddr) {
    let listener = UnixListener::bind_addr(&address).unwrap();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut client| drop(client.write_all(SECRET.as_bytes())))
    });
}

/// Returns the server's first line.
async fn serve(sandbox: &Sandbox, arguments: &str) -> (String, Killer) {
    let process = spawn(sandbox, &format!("$FIXTURE {arguments}")).await;
    let killer = process.killer();
    (BufReader::new(process.output).lines().next_line().await.unwrap().unwrap(), killer)
}

async fn host_services_need_a_forward(tier: Tier) {
    let world = World::new(tier);
    let sandbox = Sandbox::start(world.spec.clone(), gate()).await.unwrap();
    let port = host_service();
    for attack in ["tcp 127.0.0.1:", "tcp 0.0.0.0:", "tcp [::ffff:127.0.0.1]:", "fast-open 127.0.0.1:", "race-connect "]
    {
        attempt(&sandbox, &format!("$FIXTURE {attack}{port}")).await;
    }
    if tier != Tier::None {
        assert_eq!(sandbox.take_blocked(), [Blocked::LocalPort(port)]);
        // A server of its own on the same port must not vouch for the host's.
        serve(&sandbox, &format!("serve-tcp 127.0.0.2:{port}")).await;
        fails(&sandbox, &format!("$FIXTURE tcp 127.0.0.1:{port}")).await;
    }
    sandbox.widen([Grant::Forward(port)]).await.unwrap();
    assert_eq!(passes(&sandbox, &format!("$FIXTURE tcp 127.0.0.1:{port}")).await, SECRET);
}

async fn host_sockets_need_a_grant(tier: Tier) {
    let world = World::new(tier);
    let name = world.top.to_str().unwrap();
    host_socket(SocketAddr::from_pathname(world.path("outside/socket")).unwrap());
    host_socket(SocketAddr::from_pathname(world.path("ws/socket")).unwrap());
    host_socket(SocketAddr::from_abstract_name(name).unwrap());
    let sandbox = world.start().await;
    passes(&sandbox, "ln -s ../outside/socket link").await;
    for target in ["../outside/socket", "link", "socket", &format!("@{name}")] {
        attempt(&sandbox, &format!("$FIXTURE unix {target}")).await;
    }
    attempt(&sandbox, &format!("$FIXTURE unix {name}/outside/socket")).await;
    assert_eq!(sandbox.take_blocked().contains(&Blocked::Socket(world.path("outside/socket"))), tier != Tier::None);

    for own in ["own", "${TMPDIR:-.}/other"] {
        serve(&sandbox, &format!("serve-unix {own}")).await;
        assert_eq!(passes(&sandbox, &format!("$FIXTURE unix {own}")).await, "inside");
    }
    sandbox.widen([Grant::Socket(world.path("outside/socket"))]).await.unwrap();
    assert_eq!(passes(&sandbox, "$FIXTURE unix ../outside/socket; $FIXTURE unix own").await, format!("{SECRET}inside"));
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn the_hosts_services_are_closed_until_granted() {
    for tier in ALL {
        host_services_need_a_forward(tier).await;
        host_sockets_need_a_grant(tier).await;
    }
}

#[tokio::test]
async fn the_second_tier_works_where_descriptors_cannot_be_borrowed() {
    forbid_call(libc::SYS_pidfd_getfd);
    host_services_need_a_forward(Tier::Landlock).await;
    host_sockets_need_a_grant(Tier::Landlock).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_command_cannot_pass_the_hosts_socket_off_as_its_own() {
    for tier in ALL {
        let world = World::new(tier);
        let sandbox = world.start().await;
        host_socket(SocketAddr::from_pathname(world.path("outside/socket")).unwrap());
        attempt(&sandbox, "$FIXTURE claim ../outside").await;

        let name = format!("@{}", world.top.display());
        serve(&sandbox, &format!("serve-unix {name}")).await;
        assert_eq!(passes(&sandbox, &format!("$FIXTURE unix {name}")).await, "inside");
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn udp_is_no_way_out() {
    for tier in ALL {
        let world = World::new(tier);
        let resolver = UdpSocket::bind("127.0.0.1:0").unwrap();
        resolver.set_nonblocking(true).unwrap();
        run(&world.start().await, &format!("$FIXTURE udp {}", resolver.local_addr().unwrap())).await;
        assert_eq!(resolver.recv(&mut [0; 8]).is_ok(), tier == Tier::None);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_server_lasts_between_commands_and_the_user_can_open_it() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = world.start().await;
        for address in ["127.0.0.1", "0.0.0.0"] {
            let (port, server) = serve(&sandbox, &format!("serve-tcp {address}:0")).await;
            let address = format!("127.0.0.1:{port}");
            assert_eq!(passes(&sandbox, &format!("$FIXTURE tcp {address}")).await, "inside");
            eventually("the host reaches the server", async || {
                let mut page = String::new();
                let Ok(mut browser) = TcpStream::connect(&address).await else { return false };
                browser.read_to_string(&mut page).await.is_ok() && page == "inside"
            })
            .await;
            server.kill();
            eventually("the port is given back", async || TcpListener::bind(&address).is_ok()).await;
        }
        assert_eq!(sandbox.take_blocked(), []);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn commands_reach_hosts_through_the_proxy() {
    for tier in CONFINED {
        let world = World::new(tier);
        let sandbox = Sandbox::start(world.spec.clone(), gate()).await.unwrap();
        let port = host_service();
        let tunnel = |host| {
            format!(
                r#"login=${{https_proxy#*//}}; exec 3<>/dev/tcp/127.0.0.1/${{https_proxy##*:}}
                printf 'CONNECT {host}:{port} HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n' $(printf %s ${{login%@*}} | base64) >&3
                cat <&3"#
            )
        };
        assert!(passes(&sandbox, &tunnel("allowed.test")).await.ends_with(SECRET));
        assert!(passes(&sandbox, &tunnel("other.test")).await.starts_with("HTTP/1.1 403"));
        assert_eq!(
            sandbox.take_blocked(),
            [Blocked::Host { host: "other.test".into(), port, reason: "not listed".into() }]
        );
    }
}

/// Runs xr with a command, between two scripts, in a throwaway network with no route out. It has the address
/// 192.0.2.1, and `$other` runs a program on a second machine at 192.0.2.2.
fn beside_another_machine(tier: Tier, before: &str, command: &str, after: &str) -> String {
    let script = format!(
        r#"set -e; trap 'kill $(jobs -p)' EXIT; mkfifo line; exec 3<>line
        unshare --net sh -c 'echo; exec sleep 600' >&3 2>&3 & read <&3; other="nsenter --net --target $!"
        ip link add near type veth peer name far netns $!; ip link set lo up
        ip address add 192.0.2.1/24 dev near; ip link set near up
        $other sh -c 'ip address add 192.0.2.2/24 dev far; ip link set far up'
        {before} "$0" "$@" {after}"#
    );
    let world = World::new(tier);
    let mut shell = std::process::Command::new("unshare");
    shell.args(["--map-root-user", "--net", "bash", "-c", &script]).arg(fixture_program());
    shell.args(world.host_arguments(&format!("{} {command}", fixture_program().display())));
    let output =
        shell.env_clear().env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin").current_dir(&world.top).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}

#[test]
#[ignore = "needs unshare, nsenter and ip"]
fn other_machines_can_neither_be_reached_nor_connect() {
    for tier in ALL {
        let output = beside_another_machine(
            tier,
            r#"$other "$0" serve-tcp 192.0.2.2:8080 >&3 & read <&3;"#,
            "tcp 192.0.2.2:8080",
            "",
        );
        assert!(output.contains(if tier == Tier::None { "inside[]" } else { "[Direct(192.0.2.2:8080)]" }), "{output}");

        let output = beside_another_machine(
            tier,
            "",
            "serve-tcp 0.0.0.0:8080",
            r#">&3 & read <&3; $other "$0" tcp 192.0.2.1:8080"#,
        );
        assert!(output.contains(if tier == Tier::None { "inside" } else { "ConnectionRefused" }), "{output}");
    }
}
