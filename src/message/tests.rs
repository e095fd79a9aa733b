//! Random operations on envelopes of every storage class, against a table of who holds which payload.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::{Envelope, Type, TypeSpec};

thread_local! {
    static DESTROYED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Every payload here starts with its number.
unsafe extern "C" fn destroy(payload: *mut c_void) {
    // SAFETY: `filled` wrote the number.
    DESTROYED.with_borrow_mut(|destroyed| destroyed.push(unsafe { payload.cast::<u64>().read() }));
}

const LARGEST: usize = 5000;

pub fn number_type() -> &'static Type {
    let spec = TypeSpec { name: c"number", size: 8, align: 8, destructor: None, relocatable: true, private: false };
    Type::register(spec).unwrap()
}

pub fn numbered(number: u64) -> Envelope {
    filled(number_type(), number)
}

pub fn number_in(message: &Envelope) -> u64 {
    // SAFETY: `filled` wrote the number.
    unsafe { message.payload().cast::<u64>().read() }
}

fn bytes_of(ty: &Type, number: u64) -> Vec<u8> {
    number.to_ne_bytes().into_iter().chain((8..ty.size).map(|at| (at as u64 + number) as u8)).collect()
}

fn filled(ty: &'static Type, number: u64) -> Envelope {
    let mut message = Envelope::default();
    // SAFETY: any bytes are a valid payload of these types, and there are as many as the type's size.
    unsafe { message.fill(ty, bytes_of(ty, number).as_ptr()) }.unwrap();
    message
}

fn types() -> Vec<&'static Type> {
    let mut types = Vec::new();
    for (size, align) in [(8, 8), (13, 8), (32, 16), (33, 8), (64, 64), (LARGEST, 8)] {
        for (has_destructor, relocatable) in [(false, false), (false, true), (true, false), (true, true)] {
            let destructor = has_destructor.then_some(destroy as _);
            let spec = TypeSpec { name: c"any", size, align, destructor, relocatable, private: true };
            types.push(Type::register(spec).unwrap());
        }
    }
    types
}

#[derive(Clone, Copy)]
struct Model {
    number: u64,
    ty: &'static Type,
    is_shared: bool,
    max_age: Option<u64>,
    first_address: *const u8,
}

fn check(message: &Envelope, model: &Model) {
    assert!(message.ty() == Some(model.ty) && message.is_shared() == model.is_shared);
    assert_eq!(message.metadata().and_then(|metadata| metadata.max_age), model.max_age);
    assert!(message.payload().addr().is_multiple_of(model.ty.align()));
    assert!(model.ty.relocatable || message.payload() == model.first_address);
    // SAFETY: the envelope holds a payload of that size.
    let bytes = unsafe { std::slice::from_raw_parts(message.payload(), model.ty.size) };
    assert_eq!(bytes, bytes_of(model.ty, model.number));
}

#[test]
fn each_payload_stays_intact_and_is_destroyed_by_its_last_envelope() {
    let types = types();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut live: Vec<(Envelope, Model)> = Vec::new();
        for number in 0..400 {
            if live.is_empty() || random.u8(..4) == 0 {
                let ty = types[random.usize(..types.len())];
                let message = filled(ty, number);
                let first_address = message.payload();
                live.push((message, Model { number, ty, is_shared: false, max_age: None, first_address }));
            }
            let (mut message, mut model) = live.swap_remove(random.usize(..live.len()));
            let is_last = live.iter().all(|other| other.1.number != model.number);
            let (has_destructor, mut is_destroyed) = (model.ty.destructor.is_some(), false);
            match random.u8(..7) {
                0 | 1 => {
                    message.share();
                    model.is_shared = true;
                    live.extend(message.duplicates(random.usize(..3)).map(|copy| (copy, model)));
                }
                2 => live.push((message.take(), model)),
                3 => (message.metadata_mut().max_age, model.max_age) = (Some(number), Some(number)),
                4 => {
                    let mut place = [MaybeUninit::<u8>::uninit(); LARGEST];
                    // SAFETY: the place has room for any of the types.
                    let has_moved = unsafe { message.move_payload_to(place.as_mut_ptr().cast()) };
                    assert_eq!(has_moved, !has_destructor || (model.ty.relocatable && is_last), "seed {seed}");
                    assert_eq!(has_moved, message.is_empty(), "seed {seed}");
                }
                5 => assert_eq!(message.disown(), !has_destructor || is_last, "seed {seed}"),
                _ => {
                    message.clear();
                    is_destroyed = has_destructor && is_last;
                }
            }
            if !message.is_empty() {
                live.push((message, model));
            }
            assert_eq!(DESTROYED.take(), Vec::from_iter(is_destroyed.then_some(model.number)), "seed {seed}");
            if let Some((message, model)) = random.choice(&live) {
                check(message, model);
            }
        }
        drop(live);
        DESTROYED.take();
    }
}

#[test]
fn a_label_lives_as_long_as_an_envelope_or_a_bundle_has_it() {
    use super::{Label, LabelBundle};
    use std::sync::Arc;

    let types = types();
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (witness, count) = (Arc::new(seed), random.usize(1..5));
        let mut bundle = Some(LabelBundle::new(witness.clone(), count));
        let mut returned: Option<LabelBundle> = None;
        let mut live: Vec<(Envelope, u64)> = Vec::new();
        for number in 1..60 {
            if let Some(label) = LabelBundle::take(&mut bundle) {
                let (mut message, stamp) = (filled(types[random.usize(..types.len())], number), random.u64(..2));
                message.set_stamp(stamp);
                message.set_label(label);
                live.push((message, stamp));
            }
            let Some(index) = random.choice(0..live.len()) else { break };
            let (mut message, mut stamp) = live.swap_remove(index);
            match random.u8(..7) {
                0 | 1 => {
                    message.share();
                    live.push((message.duplicate(), stamp));
                }
                2 => message.metadata_mut().max_age = Some(number),
                3 => {
                    stamp = number;
                    message.set_stamp(stamp);
                }
                4 => {
                    let label = message.take_label().unwrap();
                    match &mut returned {
                        Some(bundle) => assert!(bundle.add(label).is_ok() && bundle.add(Label::new(0)).is_err()),
                        None => returned = Some(label.into()),
                    }
                    message.clear();
                }
                5 => returned = None,
                _ => message.clear(),
            }
            live.extend(Some((message, stamp)).filter(|(message, _)| !message.is_empty()));
            for (message, stamp) in &live {
                assert_eq!((message.label().unwrap().get(), message.stamp()), (Some(&witness), *stamp), "seed {seed}");
            }
            let is_held = bundle.is_some() || returned.is_some() || !live.is_empty();
            assert_eq!(Arc::strong_count(&witness), 1 + usize::from(is_held), "seed {seed}");
        }
        drop((live, bundle, returned));
        assert_eq!(Arc::strong_count(&witness), 1, "seed {seed}");
        DESTROYED.take();
    }
}

#[test]
fn threads_that_race_to_register_names_agree_on_the_types() {
    let register_all = || -> Vec<usize> {
        let register = |size: usize| {
            let name = std::ffi::CString::new(format!("raced {size}")).unwrap();
            let spec = TypeSpec { name: &name, size, align: 0, destructor: None, relocatable: true, private: false };
            let ty = Type::register(spec).unwrap();
            assert!(ty.size == size && Type::find(&name) == Some(ty));
            std::ptr::from_ref(ty).addr()
        };
        (0..5000).map(register).collect()
    };
    let other = std::thread::spawn(register_all);
    assert_eq!(register_all(), other.join().unwrap());
}
