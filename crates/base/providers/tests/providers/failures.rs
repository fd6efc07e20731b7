use std::time::Duration;

use xr_providers::{Api, Failure, FailureKind, LimitField};

use crate::fixtures::*;

fn refusal(status: u16, headers: &[(&str, &str)], body: &str) -> Failure {
    let header = |name: &str| headers.iter().find(|header| header.0 == name).map(|header| header.1);
    Failure::from_response(status, header, body.as_bytes(), "2027-01-02T12:00:00Z".parse().expect("a time"))
}

#[test]
fn an_empty_account_is_never_retried() {
    for (status, body) in [
        (402, "Payment required"),
        (429, r#"{"error":{"type":"insufficient_quota"}}"#),
        (429, r#"{"error":{"code":"project_spend_limit_exceeded"}}"#),
        (429, r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#),
        (400, r#"{"error":{"message":"Your credit balance is too low"}}"#),
        (429, r#"[{"error":{"details":[{"violations":[{"quotaId":"GenerateRequestsPerDayPerProject"}]}]}}]"#),
    ] {
        let failure = refusal(status, &[("x-should-retry", "true")], body);
        assert_eq!((failure.kind, failure.retryable(), failure.billed), (FailureKind::EmptyAccount, false, false));
    }
}

#[test]
fn only_a_clear_refusal_is_free() {
    for (status, body, kind, retryable, billed) in [
        (429, "", FailureKind::RateLimited, true, false),
        (529, "", FailureKind::Overloaded, true, false),
        (500, "", FailureKind::Server, true, true),
        (504, "", FailureKind::Server, true, true),
        (408, "", FailureKind::Server, true, true),
        (400, r#"{"error":{"code":"tool_use_failed"}}"#, FailureKind::BadToolCall, true, true),
        (400, "prompt is too long", FailureKind::ContextOverflow, false, false),
        (404, "no such page", FailureKind::BadRequest, false, false),
    ] {
        let failure = refusal(status, &[], body);
        assert_eq!((failure.kind, failure.retryable(), failure.billed), (kind, retryable, billed), "{status}");
    }
    assert!(!refusal(500, &[("x-should-retry", "false")], "").retryable());
}

#[test]
fn the_wait_comes_from_the_most_exact_source() {
    let wait = |headers: &[(&str, &str)], body: &str| refusal(429, headers, body).retry_after;
    assert_eq!(wait(&[("retry-after", "9"), ("retry-after-ms", "1500")], ""), Some(Duration::from_millis(1_500)));
    assert_eq!(wait(&[("retry-after", "9")], ""), Some(Duration::from_secs(9)));
    assert_eq!(wait(&[("retry-after", "Sat, 02 Jan 2027 12:00:30 GMT")], ""), Some(Duration::from_secs(30)));
    assert_eq!(wait(&[("retry-after", "Sat, 02 Jan 2027 11:00:00 GMT")], ""), Some(Duration::ZERO));
    assert_eq!(wait(&[], r#"{"error":{"details":[{},{"retryDelay":"2.5s"}]}}"#), Some(Duration::from_millis(2_500)));
    for nonsense in ["-1", "NaN", "1e999", "soon"] {
        assert_eq!(wait(&[("retry-after", nonsense)], ""), None);
    }
}

#[test]
fn a_message_is_one_short_line_that_cannot_steer_a_terminal() {
    let message = refusal(502, &[], &"\u{1b}[2J bad\n\n".repeat(1_000)).message;
    assert!(message.starts_with("HTTP 502: [2J bad [2J") && message.len() <= 600, "{message}");
}

#[test]
fn a_refused_limit_field_is_swapped_once() {
    let failure = refusal(400, &[], "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.");
    let adapted = target("custom", "gpt-6-luna").adapted_to(&failure).unwrap();
    assert_eq!((adapted.api, adapted.dialect.limit_field), (Api::Chat, LimitField::MaxCompletionTokens));
    assert_eq!(adapted.adapted_to(&failure), None);
}
