//! Checks the Host header. Without that, any site that a user visits could give its own name our address, and read the page.

use std::net::IpAddr;

use hyper::header::{HOST, HeaderMap};
use hyper::http::uri::Authority;

pub struct Hosts {
    is_loopback: bool,
    names: Vec<String>,
}

impl Hosts {
    pub fn new(bound: IpAddr, names: &str) -> Hosts {
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty()).chain(["localhost"]);
        Hosts { is_loopback: bound.is_loopback(), names: names.map(Into::into).collect() }
    }

    /// The port does not count, so a tunnel may change it.
    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let [header] = headers.get_all(HOST).iter().collect::<Vec<_>>()[..] else { return false };
        let Ok(authority) = Authority::try_from(header.as_bytes()) else { return false };
        let host = authority.host();
        // Nobody else can make an address lead here.
        let is_own_address =
            host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback() || !self.is_loopback);
        !authority.as_str().contains('@')
            && (is_own_address || self.names.iter().any(|name| name.eq_ignore_ascii_case(host)))
    }
}
