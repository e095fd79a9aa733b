//! Lets the library put values of its own into envelopes.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::{Envelope, Type, TypeSpec};
use crate::sys::sanitizer::TsanEdge;

/// A type or none, that any thread may read. Release, Acquire: they pair, so that a reader sees its fields.
#[derive(Default)]
pub struct AtomicType(AtomicPtr<Type>);

impl AtomicType {
    #[inline(always)]
    pub fn load(&self) -> Option<&'static Type> {
        // SAFETY: it is null or a registered type, and those are never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn store(&self, ty: Option<&'static Type>) {
        self.0.store(ty.map_or(std::ptr::null_mut(), |ty| std::ptr::from_ref(ty).cast_mut()), Release);
    }
}

/// A private message type whose payload is a `T`. It is registered at first use.
pub struct ValueType<T> {
    name: &'static CStr,
    /// Not a `OnceLock`, which a `fork` could leave locked.
    ty: AtomicType,
    payload: PhantomData<fn(T) -> T>,
}

impl<T: Send + Sync + 'static> ValueType<T> {
    pub const fn new(name: &'static CStr) -> ValueType<T> {
        const { assert!(size_of::<T>() != 0) };
        ValueType { name, ty: AtomicType(AtomicPtr::new(std::ptr::null_mut())), payload: PhantomData }
    }

    #[inline]
    pub fn ty(&self) -> &'static Type {
        self.ty.load().unwrap_or_else(|| self.register())
    }

    /// Of threads that race here, the first one's type is used.
    #[cold]
    fn register(&self) -> &'static Type {
        unsafe extern "C" fn destroy<T>(payload: *mut c_void) {
            // It is called like a host's destructor, but is the library's own code.
            TsanEdge::Plain.enter();
            // SAFETY: every payload of this type is a `T`.
            unsafe { payload.cast::<T>().drop_in_place() };
            TsanEdge::Plain.leave();
        }
        let (name, size, align) = (self.name, size_of::<T>(), align_of::<T>());
        let destructor = std::mem::needs_drop::<T>().then_some(destroy::<T> as _);
        let ty = Type::register(TypeSpec { name, size, align, destructor, relocatable: true, private: true });
        let ty = std::ptr::from_ref(ty.expect("a Rust type's layout is valid")).cast_mut();
        let _ = self.ty.0.compare_exchange(std::ptr::null_mut(), ty, AcqRel, Acquire);
        self.ty()
    }

    #[inline(always)]
    pub fn wrap(&self, value: T) -> Envelope {
        let mut message = Envelope::default();
        // SAFETY: the place is for this type, which has the layout of a `T`.
        unsafe {
            message.construct(self.ty(), |place| {
                place.cast::<T>().write(value);
                Ok(())
            })
        }
        .expect("a small payload needs no large allocation");
        message
    }

    /// `None` if the message is of another type.
    #[inline]
    pub fn get<'a>(&self, message: &'a Envelope) -> Option<&'a T> {
        // SAFETY: a payload of this type is a `T`, and lasts as long as its envelope is borrowed.
        (message.ty() == Some(self.ty())).then(|| unsafe { &*message.payload().cast() })
    }

    /// Moves the value out. `None` if the message is of another type, or others share it.
    pub fn unwrap(&self, message: &mut Envelope) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: a payload of this type is a `T`, and the move leaves none behind.
        unsafe {
            let is_ours = message.ty() == Some(self.ty()) && !message.is_shared();
            (is_ours && message.move_payload_to(value.as_mut_ptr().cast())).then(|| value.assume_init())
        }
    }
}
