//! The types that may cross one connection, and how each becomes bytes.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::wire;
use crate::error::{Result, Status};
use crate::message::{Envelope, Type};
use crate::metrics::Hook;
use crate::sync::{HashTrie, Mutex};

pub trait Codec: Send + Sync {
    /// Appends the payload of a message of its type.
    fn encode(&self, message: &Envelope, out: &mut Vec<u8>) -> Result;

    /// Fills the empty `out`, unless it fails.
    fn decode(&self, bytes: &[u8], out: &mut Envelope) -> Result;

    /// Whether the bytes are the payload's own, so that it runs no user code.
    fn is_plain(&self) -> bool;
}

pub struct WireType {
    pub ty: &'static Type,
    pub header: String,
    /// It holds nothing, so it stays, and is quicker to get.
    plain: Option<Arc<dyn Codec>>,
    /// Gone once the connection has closed, as it may hold handles.
    custom: Hook<dyn Codec>,
}

impl WireType {
    pub fn is_plain(&self) -> bool {
        self.plain.is_some()
    }

    #[inline]
    fn with_codec(&self, work: impl FnOnce(&dyn Codec) -> Result) -> Result {
        match &self.plain {
            Some(plain) => work(&**plain),
            None => work(&**self.custom.get().ok_or_else(closed)?),
        }
    }

    pub fn encode(&self, message: &Envelope, out: &mut Vec<u8>) -> Result {
        self.with_codec(|codec| codec.encode(message, out))
    }

    pub fn decode(&self, bytes: &[u8], out: &mut Envelope) -> Result {
        self.with_codec(|codec| codec.decode(bytes, out))
    }

    pub fn is_named(&self, name: &[u8]) -> bool {
        self.ty.name.as_bytes() == name
    }
}

pub fn closed() -> crate::error::Error {
    Status::Closed.because("the connection is closed")
}

pub struct WireTypes {
    /// Senders read it with no lock.
    known: HashTrie<Arc<WireType>>,
    /// Its lock is held to add a type.
    is_closed: Mutex<bool>,
}

fn hash_of(ty: &Type) -> u64 {
    foldhash::fast::FixedState::default().hash_one(ty)
}

impl WireTypes {
    pub fn new() -> WireTypes {
        WireTypes { known: HashTrie::new(), is_closed: Mutex::new(false) }
    }

    pub fn add(&self, ty: &'static Type, codec: Arc<dyn Codec>) -> Result {
        if Type::find(&ty.name) != Some(ty) {
            let cause = format_args!("type {ty} is private, and only a public name means anything to another process");
            return Err(Status::Invalid.because(cause));
        }
        let is_closed = self.is_closed.lock();
        if *is_closed {
            return Err(closed());
        }
        match self.get(ty) {
            Ok(known) if known.is_plain() && codec.is_plain() => return Ok(()),
            Ok(_) => return Err(Status::Exists.because(format_args!("the connection has type {ty} already"))),
            Err(_) => {}
        }
        let header = wire::header_for(ty.name.as_bytes());
        let new =
            Arc::new(WireType { ty, header, plain: codec.is_plain().then(|| codec.clone()), custom: Hook::default() });
        new.custom.set(Some(codec));
        self.known.find_or_add(hash_of(ty), |known| known.ty == ty, || new.clone());
        Ok(())
    }

    #[inline]
    pub fn get(&self, ty: &Type) -> Result<&Arc<WireType>> {
        self.known.find(hash_of(ty), |known| known.ty == ty).ok_or_else(|| {
            let cure = "give the connection a codec for it, or declare it plain";
            Status::Invalid.because(format_args!("type {ty} cannot cross the network: {cure}"))
        })
    }

    pub fn get_all(&self, types: &[&'static Type]) -> Result<Accepted> {
        types.iter().map(|ty| self.get(ty).cloned()).collect::<Result<_>>().map(Accepted)
    }

    pub fn close(&self) {
        *self.is_closed.lock() = true;
        self.known.for_each(&mut |known| known.custom.set(None));
    }
}

/// The only types that an import, or a reply, may bring.
pub struct Accepted(pub Vec<Arc<WireType>>);

impl Accepted {
    /// With `allows_bare`, a message that has no header is of the only type.
    pub fn index_of(&self, header: Option<&wire::Header>, allows_bare: bool) -> std::result::Result<usize, String> {
        match (header, &self.0[..]) {
            (None, [_]) if allows_bare => Ok(0),
            (None, _) => Err("it has no Shunt header".into()),
            (Some(header), known) => {
                let name = header.type_name.as_deref().ok_or("its Shunt header names no type")?;
                known.iter().position(|known| known.is_named(name)).ok_or_else(|| {
                    format!("its type, \"{}\", is not accepted here", name[..name.len().min(64)].escape_ascii())
                })
            }
        }
    }
}
