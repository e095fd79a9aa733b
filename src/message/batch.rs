//! A caller's array that payloads are moved into.

use super::{Envelope, Type};

pub struct PayloadArray {
    ty: &'static Type,
    start: *mut u8,
    capacity: usize,
    len: usize,
}

impl PayloadArray {
    /// # Safety
    /// For as long as the result lasts, `start` is valid for writing `capacity` payloads of the type.
    pub unsafe fn new(ty: &'static Type, start: *mut u8, capacity: usize) -> PayloadArray {
        PayloadArray { ty, start, capacity, len: 0 }
    }

    pub fn ty(&self) -> &'static Type {
        self.ty
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Empties the envelope, unless the array is full, or the payload has another type or has to stay where it is.
    #[inline(always)]
    pub fn push(&mut self, message: &mut Envelope) -> bool {
        let fits = self.room() != 0 && message.ty() == Some(self.ty);
        // SAFETY: the place is within the capacity, and is for the message's type.
        let is_moved = fits && unsafe { message.move_payload_to(self.start.wrapping_add(self.len * self.ty.size)) };
        self.len += usize::from(is_moved);
        is_moved
    }
}
