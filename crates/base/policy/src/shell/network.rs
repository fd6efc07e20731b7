//! The effects of programs that use the network.

use url::Url;

use super::Effect;
use super::args::Args;
use super::state::Value;
use super::walk::Walk;
use crate::listed;

const CURL_DATA: &str =
    "-d -F -T --data --data-raw --data-binary --data-ascii --data-urlencode --form --json --upload-file";
const CURL_VALUED: &str = "-o -X -H -A -u -e -b -c -m -w -x -r -K -D --output --request --header --user-agent --user \
    --cookie --cookie-jar --max-time --connect-timeout --write-out --proxy --retry --retry-delay --cacert --url \
    --proto";
const WGET_DATA: &str = "--post-data --post-file --body-data --body-file";
const WGET_VALUED: &str = "-O -o -P -t -T -U --output-document --directory-prefix --header --tries --timeout";
const SSH_VALUED: &str = "-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w";

/// The host in a URL, in `host/path`, or in `user@host:path`.
fn host_in(address: &str) -> Option<String> {
    let url = match address.split_once("://") {
        Some((_, rest)) => format!("http://{rest}"),
        None => format!("http://{}", address.split(':').next()?),
    };
    let host = Url::parse(&url).ok()?.host_str()?.to_owned();
    (!host.contains(['$', '*', '{'])).then_some(host)
}

fn is_remote(file: &Value) -> bool {
    file.text.split_once(':').is_some_and(|(host, _)| !host.contains('/'))
}

impl Walk {
    /// Records a connection. An empty address is one that the text does not give.
    pub fn connects(&mut self, address: &str, sends: bool) {
        let host = host_in(address);
        self.effects.push(Effect::Network { host: host.clone() });
        if sends {
            self.effects.push(Effect::Send { host });
        }
    }

    /// Visits a network tool, and says whether `program` is one.
    pub fn network_tool(&mut self, program: &str, words: &[Value]) -> bool {
        match program {
            "curl" => self.download(words, CURL_VALUED, CURL_DATA, "-o --output"),
            "wget" => self.download(words, WGET_VALUED, WGET_DATA, "-O -P --output-document --directory-prefix"),
            "ssh" => {
                let args = Args::leading(words, SSH_VALUED);
                self.connects(args.operand(0), true);
                self.state.enter(&Value::default());
                self.possible_code(&Value::joined(args.operands_after(1)));
            }
            "scp" => self.transfer(words, "-c -F -i -J -l -o -P -S"),
            "rsync" => self.transfer(words, "-e -f --rsh --filter --exclude --include --exclude-from --files-from"),
            "nc" | "ncat" | "netcat" | "telnet" | "ftp" | "sftp" => {
                let args = Args::parse(words, "-w -p -P -q -s -i");
                self.connects(if args.has("-l") { "" } else { args.operand(0) }, !args.has("-z"));
            }
            "socat" | "mail" | "mailx" | "sendmail" => self.connects("", true),
            "ping" | "dig" | "nslookup" | "host" | "traceroute" | "whois" => {
                self.connects(Args::parse(words, "-c -i -t -w -W").operand(0), false);
            }
            "gh" | "glab" | "docker" | "podman" | "kubectl" => {
                let args = Args::parse(words, "-R -n --repo --namespace --context");
                let says = |verbs: &str| listed(verbs, args.operand(0)) || listed(verbs, args.operand(1));
                if !listed("docker podman", program) || says("pull push login") {
                    self.connects("", says("push create comment edit review merge upload apply"));
                }
                if says("wait watch") || args.has("--watch --wait") {
                    self.effects.push(Effect::Wait);
                }
            }
            _ => return false,
        }
        true
    }

    fn download(&mut self, words: &[Value], valued: &str, data: &str, output: &str) {
        let args = Args::parse(words, &format!("{valued} {data}"));
        let changes = |method: &Value| !listed("GET HEAD", &method.text.to_ascii_uppercase());
        let sends = args.has(data) || args.values("-X --request --method").iter().any(changes);
        for url in args.operands.iter().chain(&args.values("--url")) {
            self.connects(&url.text, sends);
        }
        for value in args.values(data) {
            let file = value.text.strip_prefix('@').or(value.text.split_once("=@").map(|(_, file)| file));
            self.reads(&file.map(|file| value.with_text(file)));
        }
        let uploads = if data == CURL_DATA { "-T --upload-file" } else { "--post-file --body-file" };
        self.reads(&args.values(uploads));
        self.writes(&args.values(output));
    }

    fn transfer(&mut self, words: &[Value], valued: &str) {
        let args = Args::parse(words, valued);
        let Some((destination, sources)) = args.operands.split_last() else { return };
        for source in sources {
            if is_remote(source) {
                self.connects(&source.text, false);
            } else {
                self.reads([source]);
            }
        }
        if is_remote(destination) {
            self.connects(&destination.text, true);
        } else {
            self.writes([destination]);
        }
        if args.has("-n --dry-run") {
            return;
        }
        if words.iter().any(|word| word.text.starts_with("--del") && word.text != "--delay-updates") {
            let inside = Value::inexact(&format!("{}/*", destination.text));
            self.deletes([&if is_remote(destination) { Value::default() } else { inside }]);
        }
        if args.has("--remove-source-files") {
            self.deletes(sources);
        }
    }
}
