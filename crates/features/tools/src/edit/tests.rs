use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Document, apply};

fn edited(file: &[u8], old: &str, new: &str) -> Vec<u8> {
    apply(file, old, new, false).unwrap().0
}

fn text(file: &str, old: &str, new: &str) -> String {
    String::from_utf8(edited(file.as_bytes(), old, new)).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

#[test]
fn line_ends_stay_as_they_are_and_new_lines_take_the_local_one() {
    assert_eq!(text("x\r\ny\r\n", "x\ny", "x\nq"), "x\r\nq\r\n");
    assert_eq!(text("x\r\ny\nz", "x\ny\nz", "x\nq\nz"), "x\r\nq\nz");
    assert_eq!(text("x\r\ny\nz", "x", "a\nb"), "a\r\nb\r\ny\nz");
    assert_eq!(text("x\ny\r\nz", "z", "z\nw"), "x\ny\r\nz\r\nw");
    assert_eq!(text("x\r\ny\r\n", "x\n", ""), "y\r\n");
    assert_eq!(text("x\r\ny\r\n", "\ny", "\nw\ny"), "x\r\nw\r\ny\r\n");
}

#[test]
fn bytes_outside_the_edit_survive_in_any_encoding() {
    assert_eq!(edited(b"n=1\n# \xfcber\n", "1", "2"), b"n=2\n# \xfcber\n");
    assert_eq!(text("\u{feff}n=1\n", "n=1", "n=2"), "\u{feff}n=2\n");
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(edited(&utf16("n=1\r\n😀", bytes), "1", "2\nü"), utf16("n=2\r\nü\r\n😀", bytes));
    }
    assert!(apply(b"n=1\n# \xfcber\n", "1", "é", false).unwrap_err().contains("not UTF-8"));
    assert!(apply(b"\xff\xfe\x00\xd8n\x00", "n", "m", false).unwrap_err().contains("not valid UTF-16"));
}

#[test]
fn new_lines_take_the_files_indentation() {
    let tabbed = "fn f() {\n\tif a {\n\t\tb();\n\t}\n}\n";
    assert_eq!(
        text(
            tabbed,
            "    if a {\n        b();\n    }",
            "    if a {\n        if c {\n            b();\n        }\n    }"
        ),
        "fn f() {\n\tif a {\n\t\tif c {\n\t\t\tb();\n\t\t}\n\t}\n}\n"
    );
    assert_eq!(text("\tgo();\n", "  go();", "  if x {\n    go();\n  }"), "\tif x {\n\t\tgo();\n\t}\n");
    let nested = "class A:\n    def f():\n        pass\n";
    assert_eq!(
        text(nested, "def f():\n  pass", "def f():\n  a\n\n  b"),
        "class A:\n    def f():\n        a\n\n        b\n"
    );
}

#[test]
fn a_tolerant_match_keeps_the_lines_that_the_edit_keeps() {
    assert_eq!(text("a  \nb\t\nc\n", "a\nb\nc", "a\nb\nd"), "a  \nb\t\nd\n");
    assert_eq!(text("say(“hi”)\nx = ‘1’\n", "say(\"hi\")\nx = '1'", "say(\"hi\")\nx = 2"), "say(“hi”)\nx = 2\n");
    assert!(apply(b"xy\n", "x ", "z", false).is_err());
    assert!(apply(b"ax\n", " x", "z", false).is_err());
}

#[test]
fn a_tolerant_match_never_cuts_a_word() {
    assert!(apply(b"a:\n  k: 1\n  v: 100\n", "    k: 1\n    v: 1", "    k: 1\n    v: 2", false).is_err());
    assert!(apply(b"max = 10\n  y = 2", "x = 10\ny = 2", "x = 1\ny = 2", false).is_err());
}

#[test]
fn an_exact_match_still_takes_the_files_indentation() {
    assert_eq!(text("if a:\n        x()\n", "    x()", "    x()\n    z()"), "if a:\n        x()\n        z()\n");
    assert_eq!(text("{\n\tx()\n}\n", "x()", "x()\n    z()"), "{\n\tx()\n\tz()\n}\n");
}

#[test]
fn an_edit_that_would_blow_the_file_up_is_refused() {
    assert!(apply("a,".repeat(40_000).as_bytes(), "a", &"b".repeat(1_000), true).unwrap_err().contains("32 MB"));
}

#[test]
fn the_match_must_be_unique_at_the_level_that_found_it() {
    assert_eq!(text("a\n  b\na\nb\n", "a\nb", "c"), "a\n  b\nc\n");
    assert!(apply(b"a\nb\na\n", "a", "c", false).unwrap_err().contains("2 places (lines 1, 3)"));
    assert!(apply(b"aaa", "aa", "b", false).is_err());
    assert_eq!(apply(b"a\r\na\naa", "a", "b\nc", true).unwrap(), (b"b\r\nc\r\nb\nc\nb\ncb\nc".to_vec(), 4));
}

#[test]
fn a_miss_shows_the_nearest_lines() {
    let file: String =
        (1..50).map(|n| if n == 30 { "let port = 8080;\n".into() } else { format!("step{n}\n") }).collect();
    let error = apply(file.as_bytes(), "let port = 80;", "x", false).unwrap_err();
    assert!(error.contains("from line 28:\nstep28\nstep29\nlet port = 8080;\n"), "{error}");
}

#[test]
fn a_rewritten_file_keeps_its_mark_and_its_line_ends() {
    let old = utf16("a\r\nb\r\n", u16::to_le_bytes);
    assert_eq!(Document::decode(&old).unwrap().rewritten("c\nd\n"), utf16("c\r\nd\r\n", u16::to_le_bytes));
    assert_eq!(Document::decode(b"a\r\nb\n").unwrap().rewritten("c\n"), b"c\n");
}

fn pieces(from: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(from), 0..12).prop_map(|pieces| pieces.concat())
}

const ANY_TEXT: &[&str] = &["a", "b", " ", "\t", "\n", "\r\n", "\r", "’", "'", "é", "\u{a0}"];

proptest! {
    #![proptest_config(Config { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_byte_outside_the_match_changes(
        before in prop::collection::vec(any::<u8>(), 0..40),
        after in prop::collection::vec(any::<u8>(), 0..40),
        body in pieces(&["a", " ", "\t", "\n", "\r\n"]),
        new in pieces(&["x", " ", "\n"]),
        sloppy: bool,
    ) {
        let (before, after) = ([b"#", &before[..], b"#"].concat(), [b"#", &after[..]].concat());
        let file = [&before[..], format!("<<<{body}>>>").as_bytes(), &after].concat();
        let lines: Vec<_> = body.split('\n').map(|line| line.trim_end_matches('\r')).collect();
        let typed = if sloppy { lines.join(" \n\t") } else { lines.join("\n") };
        let result = edited(&file, &format!("<<<{typed}>>>"), &format!("({new})"));
        prop_assert!(result.starts_with(&before) && result.ends_with(&after));
        let visible = |bytes: &[u8]| bytes.iter().copied().filter(|byte| !b" \t\r".contains(byte)).collect::<Vec<_>>();
        prop_assert_eq!(visible(&result[before.len()..result.len() - after.len()]), visible(format!("({new})").as_bytes()));
    }

    #[test]
    fn a_file_with_one_kind_of_line_end_and_a_mark_is_edited_like_a_plain_one(
        file in pieces(&["a", "b", " ", "\n", "é"]),
        old in pieces(&["a", "b", "\n"]).prop_map(|old| old.chars().take(3).collect::<String>()),
        new in pieces(&["x", "\n", "ü"]),
    ) {
        let file = file + "\n";
        let windows = |text: &str| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes);
        let plain = apply(file.as_bytes(), &old, &new, true).map(|(bytes, _)| String::from_utf8(bytes).unwrap());
        if file.contains(&old) && !old.is_empty() && old != new {
            prop_assert_eq!(&plain, &Ok(file.replace(&old, &new)));
        }
        prop_assert_eq!(apply(&windows(&file), &old, &new, true).ok().map(|(bytes, _)| bytes), plain.ok().map(|text| windows(&text)));
    }

    #[test]
    fn any_edit_of_valid_text_leaves_valid_text(file in pieces(ANY_TEXT), old in pieces(ANY_TEXT), new in pieces(ANY_TEXT), all: bool) {
        let old: String = old.chars().take(3).collect();
        if let Ok((bytes, _)) = apply(file.as_bytes(), &old, &new, all) {
            prop_assert!(String::from_utf8(bytes).is_ok());
        }
    }
}
