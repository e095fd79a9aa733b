//! The live page: an HTTP server that only reads its environment.

mod host;
mod overview;

use std::convert::Infallible;
use std::ffi::CString;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::sync::Notify;

use self::host::Hosts;
use super::runtime::Thread;
use crate::env::{Env, Service};
use crate::error::{Result, Status};
use crate::metrics::{EnvShared, RowKind};

/// A connection carries one request. With more of them, the oldest is closed.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_EXCHANGE: Duration = Duration::from_secs(60);
const PAUSE_WITHOUT_DESCRIPTORS: Duration = Duration::from_millis(100);

/// Should a name ever be taken for markup, it could still load and run nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

/// Dropping it closes the port.
pub struct Page {
    pub env: Arc<EnvShared>,
    pub url: CString,
    pub port: u16,
    server: Arc<Server>,
}

#[derive(Default)]
struct Server {
    thread: Thread,
    stop: Notify,
}

struct Site {
    env: Weak<Env>,
    hosts: Hosts,
}

impl Page {
    /// `names` are the host names that it answers to, besides `localhost`.
    pub fn serve(env: &Arc<Env>, address: IpAddr, port: u16, names: &str) -> Result<Page> {
        let wanted = SocketAddr::new(address, port);
        let refusal = |error: std::io::Error| {
            let status = if error.kind() == std::io::ErrorKind::AddrInUse { Status::Exists } else { Status::Network };
            status.because(format_args!("cannot listen on {wanted}: {error}"))
        };
        Thread::check_has_real_time(&env.shared)?;
        let listener = TcpListener::bind(wanted).map_err(refusal)?;
        let mut bound = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(refusal)?;
        let site = Arc::new(Site { env: Arc::downgrade(env), hosts: Hosts::new(address, names) });
        let server = Arc::<Server>::default();
        let served = server.clone();
        let main = move || async move {
            tokio::select! {
                () = served.stop.notified() => {}
                () = accept(listener, site) => {}
            }
        };
        env.add_service(server.clone(), || server.thread.start(&env.shared, "shunt-page", main, || {}))?;
        if address.is_unspecified() {
            bound.set_ip(if address.is_ipv4() { [127, 0, 0, 1].into() } else { std::net::Ipv6Addr::LOCALHOST.into() });
        }
        let url = CString::new(format!("http://{bound}/")).expect("an address has no NUL");
        Ok(Page { env: env.shared.clone(), url, port: bound.port(), server })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.server.begin_closing();
        if !self.server.thread.is_current() {
            self.server.join();
        }
    }
}

impl Service for Server {
    fn begin_closing(&self) {
        self.stop.notify_one();
    }

    fn has_ended(&self) -> bool {
        self.thread.has_ended()
    }

    fn join(&self) {
        self.thread.join();
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let listener = tokio::net::TcpListener::from_std(listener).expect("it does not block, and there is a runtime");
    let mut open = std::collections::VecDeque::<tokio::task::JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_WITHOUT_DESCRIPTORS).await;
            continue;
        };
        open.retain(|exchange| !exchange.is_finished());
        if open.len() == MOST_CONNECTIONS {
            open.pop_front().into_iter().for_each(|oldest| oldest.abort());
        }
        let site = site.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(site.respond(&request))));
        let exchange = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        // What goes wrong with one client is that client's affair.
        open.push_back(tokio::spawn(async { drop(tokio::time::timeout(LONGEST_EXCHANGE, exchange).await) }));
    }
}

type Answer = std::result::Result<(&'static str, Bytes), (StatusCode, &'static str)>;

impl Site {
    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, content_type, body) = match self.answer(request) {
            Ok((content_type, body)) => (StatusCode::OK, content_type, body),
            Err((status, cause)) => (status, TEXT, format!("{cause}\n").into()),
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::ALLOW, "GET, HEAD")
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        response.body(Full::new(body)).expect("the headers are constants")
    }

    fn answer(&self, request: &Request<Incoming>) -> Answer {
        if !self.hosts.admit(request.headers()) {
            return Err((StatusCode::FORBIDDEN, "this page does not answer to that host name: see its option `hosts`"));
        }
        if request.method() != Method::GET && request.method() != Method::HEAD {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "this page can only be read"));
        }
        let env = self.env.upgrade().ok_or((StatusCode::SERVICE_UNAVAILABLE, "the environment has ended"))?;
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let parameter = |name: &str| form_urlencoded::parse(query).find(|(key, _)| key == name).map(|(_, value)| value);
        Ok(match request.uri().path() {
            "/" => ("text/html; charset=utf-8", include_str!("page.html").into()),
            "/page.css" => ("text/css; charset=utf-8", include_str!("page.css").into()),
            "/page.js" => ("text/javascript; charset=utf-8", include_str!("page.js").into()),
            "/dump" => (TEXT, env.dump().to_string().into()),
            "/dump.json" => (JSON, env.dump().to_json().into()),
            "/metrics" => {
                let kinds = parameter("kinds").map_or(Some((1 << RowKind::COUNT) - 1), |list| parse_kinds(&list));
                let kinds = kinds.ok_or((StatusCode::BAD_REQUEST, "the kinds are env,dispatcher,lane,mchain,agent"))?;
                ("text/plain; version=0.0.4; charset=utf-8", env.stats().to_prometheus(kinds).into())
            }
            "/overview.json" => {
                let (find, sort) = (parameter("find").unwrap_or_default(), parameter("sort").unwrap_or_default());
                (JSON, overview::render(&env, &find, &sort, parameter("reverse").is_some()).into())
            }
            _ => return Err((StatusCode::NOT_FOUND, "there are /, /metrics, /dump and /dump.json")),
        })
    }
}

fn parse_kinds(list: &str) -> Option<u32> {
    list.split(',').try_fold(0, |kinds, word| Some(kinds | 1 << overview::KINDS.iter().position(|&kind| kind == word)?))
}
