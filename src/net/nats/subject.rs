//! A subject as an mbox. It checks a message, notes where that is to go, and passes it to the outbox.

use std::ffi::CString;
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::link::{Connection, Link};
use super::types::{Accepted, WireType};
use super::{names, wire};
use crate::error::{Result, Status};
use crate::mbox::{MboxHeader, MboxImpl};
use crate::message::{Envelope, Label, Type};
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
    target: Arc<Target>,
    /// The label of a plain message that has no other.
    plain_route: Label,
}

/// All that the writer needs to know of a subject.
pub struct Target {
    connection: Arc<Connection>,
    pub name: async_nats::Subject,
    /// The name, for dead letters.
    pub place: CString,
    pub replies: Accepted,
    pub is_packed: bool,
    pub is_bare: bool,
    pub is_durable: bool,
}

/// The label of a message in the outbox.
pub struct Route {
    pub target: Arc<Target>,
    /// Unless the type is plain.
    pub encoded: Option<Encoded>,
    /// The label that it had before.
    source: Option<Label>,
}

/// What a codec has written.
#[derive(Clone)]
pub enum Encoded {
    /// Within the label, because the writer's thread is slow to free what another has allocated.
    Short(SmallVec<[u8; Encoded::LONGEST_SHORT]>),
    Long(Bytes),
}

impl Encoded {
    const LONGEST_SHORT: usize = 192;

    fn new(bytes: Vec<u8>) -> Encoded {
        if bytes.len() <= Encoded::LONGEST_SHORT {
            Encoded::Short(SmallVec::from_slice(&bytes))
        } else {
            Encoded::Long(bytes.into())
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Encoded::Short(bytes) => bytes,
            Encoded::Long(bytes) => bytes,
        }
    }
}

impl Route {
    /// Looks beneath a route, which a message keeps if the outbox redirects it.
    pub fn source_in(label: &Label) -> Option<&Label> {
        label.get::<Route>().map_or(Some(label), |route| route.source.as_ref())
    }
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
        let metrics = Metrics::new(name.clone(), Some(link.outbox.header.env.extra()));
        let target =
            Arc::new(Target { connection, name: text.into(), place: name, replies, is_packed, is_bare, is_durable });
        let plain_route = Label::new(Route { target: target.clone(), encoded: None, source: None });
        Ok(Arc::new_cyclic(|this| Subject { header: MboxHeader::new(this, &link.env, metrics), target, plain_route }))
    }

    fn link(&self) -> &Link {
        &self.target.connection.0
    }

    /// A codec runs here, on the sender's thread, so that the sender hears of its failure.
    fn encode(&self, message: &Envelope) -> Result<Option<Encoded>> {
        let known = self.link().types.get(message.ty().ok_or(Status::Invalid)?)?;
        if known.is_plain() {
            self.check_size(known, known.ty.size)?;
            return Ok(None);
        }
        let mut bytes = Vec::new();
        // A codec may send, and so be part of a loop.
        context::hop(self, || known.encode(message, &mut bytes))
            .unwrap_or_else(|| Err(Status::Failed.because("a codec keeps sending to its own subject")))?;
        self.check_size(known, bytes.len())?;
        Ok(Some(Encoded::new(bytes)))
    }

    #[inline]
    fn check_size(&self, known: &WireType, size: usize) -> Result {
        let size = size + if self.target.is_bare { 0 } else { wire::size_of_header(&known.header) };
        let limit = self.link().max_payload.load(Relaxed);
        if size > limit {
            let (ty, name) = (known.ty, self.target.name.as_str());
            let cause =
                format_args!("a message of type {ty} to {name:?} takes {size} bytes; the server's limit is {limit}");
            return Err(Status::TooLarge.because(cause));
        }
        Ok(())
    }
}

impl MboxImpl for Subject {
    fn header(&self) -> &MboxHeader {
        &self.header
    }

    fn accept(&self, message: &mut Envelope) -> Result {
        let encoded = self.encode(message)?;
        let source = message.take_label().and_then(|label| Route::source_in(&label).cloned());
        message.set_label(match (encoded, &source) {
            (None, None) => self.plain_route.clone(),
            (encoded, _) => Label::new(Route { target: self.target.clone(), encoded, source: source.clone() }),
        });
        let outcome = self.link().outbox.accept(message);
        if message.take_label().is_some()
            && let Some(source) = source
        {
            message.set_label(source);
        }
        outcome
    }

    fn is_closed(&self) -> bool {
        self.link().outbox.is_closed()
    }

    fn needs_this_thread(&self) -> bool {
        self.link().thread.is_current()
    }

    fn room(&self, ty: &'static Type) -> Option<usize> {
        self.link().outbox.room(ty)
    }
}
