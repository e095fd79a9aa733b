//! The wire format, which docs/network.md describes. Durable queues store it, so version 1 must be read for ever.

use std::borrow::Cow;
use std::fmt::Write;

use async_nats::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::sys::clock::{MICROSECOND, NEVER};

pub const HEADER: HeaderName = HeaderName::from_static("Shunt");
const VERSION: &str = "v=1";
const ESCAPED_IN_A_TYPE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-').remove(b':').remove(b'/');
/// The bytes of a message's length in a pack.
pub const LENGTH_SIZE: usize = 4;

/// Why bytes were turned away. It never quotes them.
pub type Flaw = &'static str;

/// The header of a plain message of a type.
pub fn header_for(type_name: &[u8]) -> String {
    format!("{VERSION}; type={}", utf8_percent_encode(&String::from_utf8_lossy(type_name), ESCAPED_IN_A_TYPE))
}

/// `timeout` is in nanoseconds.
pub fn with_timeout(header: &str, timeout: u64) -> String {
    with_number(header, "timeout_us", timeout.div_ceil(MICROSECOND))
}

pub fn with_count(header: &str, count: usize) -> String {
    with_number(header, "count", count as u64)
}

fn with_number(header: &str, key: &str, number: u64) -> String {
    let mut longer = String::with_capacity(header.len() + 32);
    write!(longer, "{header}; {key}={number}").expect("a string takes any text");
    longer
}

/// Why a request gets no reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoReply {
    Dropped,
    BadRequest,
    BadReply,
}

impl NoReply {
    fn word(self) -> &'static str {
        match self {
            NoReply::Dropped => "no_reply",
            NoReply::BadRequest => "bad_request",
            NoReply::BadReply => "bad_reply",
        }
    }

    pub fn header(self) -> String {
        format!("{VERSION}; error={}", self.word())
    }

    pub fn text(self) -> &'static str {
        match self {
            NoReply::Dropped => "the responder destroyed the request without a reply",
            NoReply::BadRequest => "the responder does not import the request's type, or could not decode it",
            NoReply::BadReply => "the responder could not encode its reply, or that was too large",
        }
    }
}

pub fn headers(header: String) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(HEADER, header);
    headers
}

/// What a header adds to the size that the server limits.
pub fn size_of_header(header: &str) -> usize {
    "NATS/1.0\r\nShunt: \r\n\r\n".len() + header.len()
}

#[derive(Debug, Default, PartialEq)]
pub struct Header<'a> {
    pub type_name: Option<Cow<'a, [u8]>>,
    /// In nanoseconds.
    pub timeout: Option<u64>,
    /// Set for a pack.
    pub count: Option<usize>,
    pub error: Option<NoReply>,
}

/// `None` for a message that has no header of ours.
pub fn read_header(headers: Option<&HeaderMap>) -> Result<Option<Header<'_>>, Flaw> {
    // There are few, and comparing them is quicker than hashing one.
    match headers.and_then(|headers| headers.iter().find(|(name, _)| **name == HEADER)).map(|(_, values)| &values[..]) {
        None => Ok(None),
        Some([value]) => parse(value.as_str()).map(Some),
        Some(_) => Err("it has several Shunt headers"),
    }
}

fn parse(text: &str) -> Result<Header<'_>, Flaw> {
    const MALFORMED: Flaw = "its Shunt header is malformed";
    let mut fields = text.split(';').map(str::trim_ascii);
    if fields.next() != Some(VERSION) {
        return Err("its Shunt header is not of version 1");
    }
    let number = |digits: &str| digits.parse::<u64>().ok().filter(|_| !digits.starts_with('+')).ok_or(MALFORMED);
    let mut header = Header::default();
    for field in fields {
        let (key, value) = field.split_once('=').ok_or(MALFORMED)?;
        let is_repeated = match key {
            "type" => header.type_name.replace(percent_decode_str(value).into()).is_some(),
            "timeout_us" => header.timeout.replace(number(value)?.saturating_mul(MICROSECOND).min(NEVER)).is_some(),
            "count" => header.count.replace(number(value)?.try_into().map_err(|_| MALFORMED)?).is_some(),
            "error" => {
                let known = [NoReply::BadRequest, NoReply::BadReply].into_iter().find(|known| known.word() == value);
                header.error.replace(known.unwrap_or(NoReply::Dropped)).is_some()
            }
            // A later field that changes the meaning comes with a new version.
            _ => false,
        };
        if is_repeated {
            return Err(MALFORMED);
        }
    }
    Ok(header)
}

/// Adds what `encode` appends to a pack, as one message. On an error the pack is as it was.
pub fn add_to_pack<E>(pack: &mut Vec<u8>, encode: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
    let start = pack.len();
    pack.extend_from_slice(&[0; LENGTH_SIZE]);
    encode(pack).inspect_err(|_| pack.truncate(start))?;
    let length = u32::try_from(pack.len() - start - LENGTH_SIZE).expect("a large message is not packed");
    pack[start..start + LENGTH_SIZE].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

/// The messages in a payload: all of them, or none if a pack is damaged anywhere.
pub fn unpack(payload: &[u8], count: Option<usize>) -> Result<Parts<'_>, Flaw> {
    let parts = Parts { rest: payload, left: count.unwrap_or(1), is_pack: count.is_some() };
    let mut trial = parts.clone();
    if parts.left == 0 || trial.by_ref().count() != parts.left || !trial.rest.is_empty() {
        return Err("its pack does not hold the messages that its header counts");
    }
    Ok(parts)
}

#[derive(Clone)]
pub struct Parts<'a> {
    rest: &'a [u8],
    pub left: usize,
    is_pack: bool,
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        if !self.is_pack {
            return Some(std::mem::take(&mut self.rest));
        }
        let (length, rest) = self.rest.split_first_chunk::<LENGTH_SIZE>()?;
        let (part, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        self.rest = rest;
        Some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_as_one_field() {
        let alphabet: Vec<char> = "aZ0.:/ ;=%\r\n\t\u{7f}é\u{a0}".chars().collect();
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let name: String = (0..random.usize(1..12)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let text = with_timeout(&header_for(name.as_bytes()), 1001);
            let expected = Header { type_name: Some(name.as_bytes().into()), timeout: Some(2000), ..Header::default() };
            assert_eq!(parse(&text), Ok(expected), "seed {seed}");
            assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "seed {seed}");
        }
    }

    #[test]
    fn a_pack_is_read_whole_or_not_at_all() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let parts: Vec<_> = (0..random.usize(1..6)).map(|_| vec![random.u8(..); random.usize(..9)]).collect();
            let mut pack = Vec::new();
            for part in &parts {
                add_to_pack(&mut pack, |pack| std::io::Write::write_all(pack, part)).unwrap();
            }
            assert_eq!(unpack(&pack, Some(parts.len())).unwrap().collect::<Vec<_>>(), parts, "seed {seed}");
            for count in [0, parts.len() - 1, parts.len() + 1, usize::MAX] {
                assert!(unpack(&pack, Some(count)).is_err(), "seed {seed}");
            }
            assert!(unpack(&pack[..random.usize(..pack.len())], Some(parts.len())).is_err(), "seed {seed}");
        }
    }
}
