use super::*;

const KEY: &str = "q7Lm2Xw9Rt4Vb8Nk";

fn pairs(variables: &[(String, String)]) -> Vec<(&str, &str)> {
    variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

#[test]
fn env_files_are_read_as_people_save_them() {
    let text = "\u{feff}A=1\r\n# B=2\r\n\r\nexport C = two words # note\nD=\"x\\n\\\"y\\\"\" # note\nE='a # \\n'\n\
        F=\"one\r\ntwo\"\nnot a variable\nG=p#q\nH= # empty\nI=\"open\nJ=\"last\"";
    let expected = [
        ("A", "1"),
        ("C", "two words"),
        ("D", "x\n\"y\""),
        ("E", "a # \\n"),
        ("F", "one\ntwo"),
        ("G", "p#q"),
        ("H", ""),
        ("I", "\"open"),
        ("J", "last"),
    ];
    assert_eq!(pairs(&parse_env_file(text)), expected);
}

#[test]
fn env_files_are_known_by_name() {
    for name in [".env", ".env.local", "prod.env", ".envrc", "app/.env.production"] {
        assert!(is_env_file(name), "{name}");
    }
    for name in [".env.example", ".env.local.sample", "example.env", "env.rs", ".environment", ".env/main.py"] {
        assert!(!is_env_file(name), "{name}");
    }
}

#[test]
fn only_values_that_look_secret_are_picked() {
    for (line, expected) in [
        ("API_KEY=q7Lm2Xw9Rt4Vb8Nk", Some(KEY)),
        ("PGPASSWORD=hunter22", Some("hunter22")),
        ("DB_PASS=correct-horse-battery", Some("correct-horse-battery")),
        ("DATABASE_URL=postgres://app:s3cr3t-pw@db.test:5432/app", Some("s3cr3t-pw")),
        ("OTHER=q7Lm2Xw9Rt4Vb8Nkq7Lm2Xw9Rt4Vb8Nk", Some("q7Lm2Xw9Rt4Vb8Nkq7Lm2Xw9Rt4Vb8Nk")),
        ("SECRET=/q7Lm2Xw9Rt4Vb8Nk+q7Lm2X", Some("/q7Lm2Xw9Rt4Vb8Nk+q7Lm2X")),
        ("DATABASE_URL=postgres://postgres:postgres@localhost/app", None),
        ("DB_PASSWORD=postgres", None),
        ("SECRET=development", None),
        ("USE_AUTH=true", None),
        ("TOKEN=86400000", None),
        ("SSH_KEY=/home/app/.ssh/id_ed25519", None),
        ("TLS_KEY=certs/server.pem", None),
        ("TOKEN_URL=https://example.com/oauth2/token", None),
        ("API_KEY=your-key-here", None),
        ("API_KEY=${OTHER_KEY}", None),
        ("BUCKET=uploads-eu-1", None),
    ] {
        let found = secrets_in_env_file(line);
        assert_eq!(found.first().map(|(_, value)| value.as_str()), expected, "{line}");
    }
}

#[test]
fn masking_can_be_undone() {
    let longer = format!("{KEY}-more");
    let masks = Masks::new([("KEY", KEY), ("KEY", longer.as_str()), ("LOCAL", "ollama")]);
    let text = format!("é {KEY} {longer} ollama");
    let masked = masks.mask(&text);
    assert_eq!(masked, "é [secret:KEY] [secret:KEY_2] ollama");
    assert_eq!(find_marker(&masked), Some("KEY"));
    assert_eq!(masks.unmask(&masked).unwrap(), text);
    assert_eq!(masks.unmask("[secret:GONE]"), Err(UnknownMask { name: "GONE".to_owned() }));
    assert_eq!(find_marker("[secret:] [secret:a b] [secret:open"), None);
    assert!(matches!(masks.mask("nothing to hide in this text"), Cow::Borrowed(_)));
    assert!(!format!("{masks:?}").contains(KEY));
}

#[test]
fn a_multi_line_secret_is_masked_line_by_line() {
    let masks = Masks::new([("PEM", format!("{KEY}one\n{KEY}two"))]);
    let text = format!("1\t{KEY}one\r\n2\t{KEY}two\r\n");
    assert!(!masks.mask(&text).contains(KEY));
}

#[test]
fn the_log_masks_by_pattern() {
    let masks = Masks::default();
    for (text, expected) in [
        (format!("key=sk-proj-{KEY}{KEY}."), "key=[secret:api-key]."),
        (format!("Authorization: Bearer {KEY}"), "Authorization: Bearer [secret:bearer-token]"),
        (format!("ghp_{KEY}{KEY}"), "[secret:github-token]"),
        (format!("AKIA{}", KEY.to_uppercase()), "[secret:aws-key]"),
        (format!("AIza{KEY}{KEY}"), "[secret:google-key]"),
        (format!("xoxb-1-{KEY}"), "[secret:slack-token]"),
        (format!("sk_live_{KEY}"), "[secret:stripe-key]"),
        (format!("eyJ{KEY}.eyJ{KEY}.{KEY} ok"), "[secret:jwt] ok"),
        (format!("redis://:{KEY}@db.test/0"), "redis://:[secret:url-password]@db.test/0"),
        (format!("-----BEGIN {0}-----\n{KEY}\n-----END {0}-----\nok", "EC PRIVATE KEY"), "[secret:private-key]\nok"),
    ] {
        assert_eq!(masks.mask_for_log(&text), expected);
    }
    for text in ["task-0123456789abcdefghij", "sk-estimator-label-container", "Bearer tokens", "http://a.test:80/@b"] {
        assert_eq!(masks.mask_for_log(text), text);
    }
}

#[test]
fn masked_json_stays_valid() {
    let masks = Masks::new([("A", "n0t-4-w0rd"), ("B", "ends-in-1\\"), ("C", "has\"quote-1")]);
    for (text, expected) in [
        ("x\n0t-4-w0rd".to_owned(), "x[secret:A]"),
        ("ends-in-1\n.".to_owned(), "[secret:B]."),
        ("has\"quote-1".to_owned(), "[secret:C_2]"),
        (format!("a\nsk-{KEY}{KEY}\"b"), "a\n[secret:api-key]\"b"),
    ] {
        let json = serde_json::to_string(&text).unwrap();
        let masked = format!("\"{}\"", masks.mask_for_log(&json[1..json.len() - 1]));
        assert_eq!(serde_json::from_str::<String>(&masked).unwrap(), expected);
    }
}

#[test]
fn a_stream_is_masked_wherever_it_is_cut() {
    let masks = Masks::new([("A", KEY), ("B", "Nk-ü-12345"), ("C", "ab1ab1ab")]);
    let text = format!("é{KEY} q7L Nk-ü-12345 ab1ab1ab {KEY}");
    let chars: Vec<char> = text.chars().collect();
    for size in 1..=chars.len() {
        let mut stream = StreamMask::default();
        let mut shown = String::new();
        for chunk in chars.chunks(size) {
            shown.push_str(&stream.push(&masks, &chunk.iter().collect::<String>()));
        }
        shown.push_str(&stream.finish(&masks));
        assert_eq!(shown, "é[secret:A] q7L [secret:B] [secret:C] [secret:A]", "chunks of {size}");
    }
    assert_eq!(StreamMask::default().push(&masks, "hello q7L"), "hello ");
}
