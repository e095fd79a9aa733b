//! Turns addresses and credentials into the client's options.
//!
//! Invariant: no error quotes what the user gave. A secret may have slipped into any field.

use std::path::PathBuf;
use std::time::Duration;

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::error::{Error, Result, Status};

const LONGEST_RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// What the client holds beside the outbox.
pub const CLIENT_CAPACITY: usize = 1024;

/// It has no `Debug`, which would show the secrets.
#[derive(Default)]
pub struct DialOptions {
    /// URLs, with commas between them.
    pub servers: String,
    pub token: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub in_background: bool,
    pub only_given_servers: bool,
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Status::Invalid.because(cause)
}

/// The user, or a token, and the password.
type UserInfo = (Option<String>, Option<String>);

fn parse_server(text: &str) -> Option<(ServerAddr, UserInfo)> {
    let mut url = text.trim().parse::<ServerAddr>().ok()?.into_inner();
    // With a / ? or # in a password, part of that would be taken for the host.
    let is_only_authority = matches!(url.path(), "" | "/") && url.query().is_none() && url.fragment().is_none();
    if !is_only_authority || !matches!(url.scheme(), "nats" | "tls") || url.host_str()?.is_empty() {
        return None;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let user_info = (Some(decode(url.username())).filter(|user| !user.is_empty()), url.password().map(decode));
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    Some((ServerAddr::from_url(url).ok()?, user_info))
}

impl DialOptions {
    /// The addresses come back without credentials.
    pub fn prepare(mut self, name: &str, timeout: Duration) -> Result<(Vec<ServerAddr>, ConnectOptions)> {
        let servers = self.take_servers()?;
        // The intake bounds what is kept, and can count what it drops, which the client cannot.
        let mut options = ConnectOptions::new().subscription_capacity(usize::MAX >> 4).client_capacity(CLIENT_CAPACITY);
        options = options.name(name).connection_timeout(timeout).request_timeout(Some(timeout)).ping_interval(timeout);
        options = options.reconnect_delay_callback(|attempt| match attempt {
            0 | 1 => Duration::ZERO,
            _ => Duration::from_millis(1 << attempt.min(16)).min(LONGEST_RECONNECT_DELAY),
        });
        if self.in_background {
            options = options.retry_on_initial_connect();
        }
        if self.only_given_servers {
            options = options.ignore_discovered_servers();
        }
        let options = self.add_tls(options, servers.iter().any(ServerAddr::tls_required))?;
        Ok((servers, self.add_credentials(options)?))
    }

    /// Moves the credentials of the URLs to the fields.
    fn take_servers(&mut self) -> Result<Vec<ServerAddr>> {
        let (mut servers, mut common) = (Vec::new(), None);
        for (index, text) in self.servers.split(',').enumerate() {
            let (server, user_info) = parse_server(text).ok_or_else(|| {
                invalid(format_args!(
                    "entry {} of `servers` is not like nats://host:port or tls://host:port",
                    index + 1
                ))
            })?;
            if *common.get_or_insert_with(|| user_info.clone()) != user_info {
                return Err(invalid("the entries of `servers` do not all have the same credentials"));
            }
            servers.push(server);
        }
        match common.unwrap_or_default() {
            (None, None) => {}
            _ if self.token.is_some() || self.user.is_some() || self.password.is_some() => {
                return Err(invalid("there are credentials both in `servers` and in the options"));
            }
            (token, None) => self.token = token,
            user_info => (self.user, self.password) = user_info,
        }
        Ok(servers)
    }

    /// If anything asks for TLS, every server must have it, also one that the cluster names later.
    fn add_tls(&self, mut options: ConnectOptions, is_in_a_url: bool) -> Result<ConnectOptions> {
        let files =
            [("ca_file", &self.ca_file), ("certificate_file", &self.certificate_file), ("key_file", &self.key_file)];
        for (field, path) in files {
            if let Some(Err(error)) = path.as_ref().map(std::fs::File::open) {
                return Err(invalid(format_args!("cannot read `{field}`: {error}")));
            }
        }
        if let Some(ca_file) = &self.ca_file {
            options = options.add_root_certificates(ca_file.clone());
        }
        match (&self.certificate_file, &self.key_file) {
            (Some(certificate), Some(key)) => {
                options = options.add_client_certificate(certificate.clone(), key.clone())
            }
            (None, None) => {}
            _ => return Err(invalid("`certificate_file` and `key_file` go together")),
        }
        Ok(options.require_tls(is_in_a_url || files.iter().any(|(_, path)| path.is_some())))
    }

    fn add_credentials(self, options: ConnectOptions) -> Result<ConnectOptions> {
        match (self.token, self.user, self.password, self.credentials_file) {
            (None, None, None, None) => Ok(options),
            (Some(token), None, None, None) => Ok(options.token(token)),
            (None, Some(user), Some(password), None) => Ok(options.user_and_password(user, password)),
            (None, None, None, Some(path)) => {
                let text = std::fs::read_to_string(path)
                    .map_err(|error| invalid(format_args!("cannot read `credentials_file`: {error}")))?;
                options.credentials(&text).map_err(|_| invalid("`credentials_file` does not hold a JWT and its seed"))
            }
            _ => Err(invalid("give only one of a token, a user with a password, and a credentials file")),
        }
    }
}

pub fn describe_failure(servers: &[ServerAddr], error: &ConnectError) -> Error {
    let places: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    let cause = match error.kind() {
        ConnectErrorKind::AuthorizationViolation => "the server does not accept the credentials".into(),
        // The reader of PEM files quotes a line that it cannot parse.
        ConnectErrorKind::Tls => "TLS cannot be set up: check the host's name, the certificates and the key".into(),
        _ => error.to_string(),
    };
    Status::Network.because(format_args!("cannot connect to {}: {cause}", places.join(", ")))
}
