//! What a subject, a group or a queue may be called. The protocol has no quoting, so anything else is refused.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::error::{Result, Status};
use crate::metrics::MAX_NAME;

const ESCAPED_IN_A_TOKEN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
/// The server makes a folder of a queue's or a consumer's name.
const MAX_DURABLE_NAME: usize = 255;

/// Makes any text one token of a subject, and different texts different tokens.
pub fn escape_token(text: &[u8]) -> String {
    if text.is_empty() { "%".into() } else { percent_encode(text, ESCAPED_IN_A_TOKEN).to_string() }
}

/// async-nats splits a line at any of Unicode's spaces.
fn has_separator(text: &str) -> bool {
    text.contains(|c: char| c.is_whitespace() || c.is_control())
}

fn flaw_of(subject: &str, may_have_wildcards: bool) -> Option<&'static str> {
    if has_separator(subject) {
        return Some("has a space or a control character");
    }
    let mut tokens = subject.split('.').peekable();
    while let Some(token) = tokens.next() {
        match token {
            "" => return Some("has an empty token"),
            "*" | ">" if !may_have_wildcards => return Some("has a wildcard, and cannot be sent to"),
            ">" if tokens.peek().is_some() => return Some("goes on after the wildcard >"),
            _ => {}
        }
    }
    None
}

pub fn check_subject(subject: &str, may_have_wildcards: bool) -> Result {
    match flaw_of(subject, may_have_wildcards) {
        Some(flaw) => Err(Status::Invalid.because(format_args!("the subject {subject:?} {flaw}"))),
        None => Ok(()),
    }
}

/// The sender chooses where a reply goes. It must not borrow our rights for the server's own interfaces, at `$`.
pub fn is_fit_for_replies(subject: &str) -> bool {
    subject.len() <= MAX_NAME && !subject.starts_with('$') && flaw_of(subject, false).is_none()
}

pub fn check_group(group: &str) -> Result {
    if has_separator(group) {
        return Err(Status::Invalid.because(format_args!("the group {group:?} has a space or a control character")));
    }
    Ok(())
}

/// For a stream or a consumer.
pub fn check_durable_name(what: &str, name: &str) -> Result {
    if name.is_empty()
        || name.len() > MAX_DURABLE_NAME
        || has_separator(name)
        || name.contains(['.', '*', '>', '/', '\\'])
    {
        let rule = format_args!("must have 1 to {MAX_DURABLE_NAME} bytes, and no space or any of . * > / \\");
        return Err(Status::Invalid.because(format_args!("the {what} {name:?} {rule}")));
    }
    Ok(())
}
