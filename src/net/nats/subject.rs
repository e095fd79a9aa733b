//! A subject as an mbox. It checks a message, notes where that is to go, and passes it to the outbox.

use std::ffi::CString;
use std::sync::Arc;

use bytes::Bytes;

use super::link::{Connection, Link};
use super::types::{Accepted, WireType};
use super::{names, wire};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, MboxImpl, Room};
use crate::message::{Envelope, Route, Type};
use crate::metrics::Metrics;
use crate::sync::{Relaxed, context};

#[derive(Default)]
pub struct SubjectOptions {
    pub replies: Vec<&'static Type>,
    pub is_packed: bool,
    pub is_bare: bool,
    pub is_durable: bool,
}

pub struct Subject {
    pub header: MboxHeader,
    connection: Arc<Connection>,
    pub(super) name: async_nats::Subject,
    pub(super) replies: Accepted,
    pub(super) is_packed: bool,
    pub(super) is_bare: bool,
    pub(super) is_durable: bool,
}

/// The route of a message that a codec has encoded. That of a plain one is its `Subject`.
struct Encoded {
    subject: Arc<Subject>,
    bytes: Bytes,
}

impl Subject {
    pub fn new(connection: Arc<Connection>, name: CString, options: SubjectOptions) -> Result<Arc<Subject>> {
        let SubjectOptions { replies, is_packed, is_bare, is_durable } = options;
        let text = name.to_string_lossy().into_owned();
        names::check_subject(&text, false)?;
        if is_packed && (is_bare || is_durable) {
            return Err(Status::Invalid.because("a packed subject can be neither bare nor durable"));
        }
        if is_durable && !replies.is_empty() {
            return Err(Status::Invalid.because("a durable subject takes no reply types, as only the server answers"));
        }
        if is_bare && replies.len() > 1 {
            return Err(Status::Invalid.because("a bare subject has at most one reply type, as no header names it"));
        }
        let link = connection.0.clone();
        let replies = link.types.get_all(&replies)?;
        let metrics = Metrics::new(name, Some(link.outbox.header.env.extra()));
        Ok(Arc::new_cyclic(|this| {
            let header = MboxHeader::new(this, &link.env, metrics);
            Subject { header, connection, name: text.into(), replies, is_packed, is_bare, is_durable }
        }))
    }

    fn link(&self) -> &Link {
        &self.connection.0
    }

    /// A codec runs here, on the sender's thread, so that the sender hears of its failure.
    fn route(&self, message: &Envelope) -> Result<Route> {
        let known = self.link().types.get(message.ty().ok_or(Status::Invalid)?)?;
        let subject = self.header.retain_as::<Subject>().expect("it is this");
        if known.is_plain() {
            self.check_size(known, known.ty.size)?;
            return Ok(subject);
        }
        let mut bytes = Vec::new();
        // A codec may send, and so be part of a loop.
        context::hop(self, || known.encode(message, &mut bytes))
            .unwrap_or_else(|| Err(Status::Failed.because("a codec keeps sending to its own subject")))?;
        self.check_size(known, bytes.len())?;
        Ok(Arc::new(Encoded { subject, bytes: bytes.into() }))
    }

    #[inline]
    fn check_size(&self, known: &WireType, size: usize) -> Result {
        let size = size + if self.is_bare { 0 } else { wire::size_of_header(&known.header) };
        let limit = self.link().max_payload.load(Relaxed);
        if size > limit {
            let (ty, name) = (known.ty, self.name.as_str());
            let cause =
                format_args!("a message of type {ty} to {name:?} takes {size} bytes; the server's limit is {limit}");
            return Err(Status::TooLarge.because(cause));
        }
        Ok(())
    }

    /// The subject of a message from the outbox, and its bytes unless it is plain.
    pub(super) fn take_route(message: &mut Envelope) -> Option<(Arc<Subject>, Option<Bytes>)> {
        match message.metadata_mut().route.take()?.downcast::<Subject>() {
            Ok(subject) => Some((subject, None)),
            Err(route) => route.downcast_ref().map(|it: &Encoded| (it.subject.clone(), Some(it.bytes.clone()))),
        }
    }
}

impl MboxImpl for Subject {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        let route = self.route(message)?;
        message.metadata_mut().route = Some(route);
        let outcome = self.link().outbox.accept(message);
        if !message.is_empty() {
            message.metadata_mut().route = None;
        }
        outcome
    }

    fn is_closed(&self) -> bool {
        self.link().outbox.is_closed()
    }

    fn needs_this_thread(&self) -> bool {
        self.link().thread.is_current()
    }

    fn room(&self, ty: &'static Type) -> Option<Room> {
        self.link().outbox.room(ty)
    }
}
