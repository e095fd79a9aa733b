//! The waits of one poller, on real descriptors.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::Wake;

use super::{FdWait, Interest, Poller};
use crate::error::Status;
use crate::sync::Counter;
use crate::sys::clock::Deadline;

#[derive(Default)]
struct Wakes(Counter);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.add(1);
    }
}

struct Waiting {
    poller: Arc<Poller>,
    wakes: Arc<Wakes>,
    guard: FdWait,
}

impl Waiting {
    fn new(poller: &Arc<Poller>, file: &impl AsRawFd, interest: Interest) -> Waiting {
        let wakes = Arc::<Wakes>::default();
        let guard = poller.wait(file.as_raw_fd(), interest, wakes.clone().into()).unwrap();
        Waiting { poller: poller.clone(), wakes, guard }
    }

    fn wakes(&self) -> u64 {
        let was_ready = self.guard.is_ready_now();
        self.poller.poll(Deadline(0)).wake();
        assert_eq!((was_ready, self.guard.has_fired()), (self.wakes.0.get() != 0, self.wakes.0.get() != 0));
        self.wakes.0.get()
    }
}

fn pair() -> (UnixStream, UnixStream) {
    let (near, far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    far.set_nonblocking(true).unwrap();
    (near, far)
}

#[test]
fn each_wait_is_woken_once_and_exactly_when_its_side_is_ready() {
    for seed in 0..100 {
        let (mut rng, poller, (mut near, mut far)) = (fastrand::Rng::with_seed(seed), Poller::new().unwrap(), pair());
        let (mut waits, mut readable, mut writable) = (Vec::new(), false, true);
        for _ in 0..60 {
            match rng.u32(..7) {
                0 => readable = far.write_all(b"x").is_ok(),
                1 => readable = near.read_to_end(&mut Vec::new()).is_ok(),
                2 => writable = near.write_all(&[0; 1 << 19]).is_ok(),
                3 => writable = far.read_to_end(&mut Vec::new()).is_err(),
                4 if !waits.is_empty() => drop(waits.swap_remove(rng.usize(..waits.len()))),
                _ => {
                    let interest = Interest::from_bits(rng.u32(1..4)).unwrap();
                    waits.push((Waiting::new(&poller, &near, interest), interest, false));
                }
            }
            poller.poll(Deadline(0)).wake();
            for (wait, interest, was_ready) in &mut waits {
                *was_ready |=
                    (readable && *interest != Interest::Writable) || (writable && *interest != Interest::Readable);
                assert_eq!(wait.wakes.0.get(), u64::from(*was_ready), "seed {seed}");
            }
        }
    }
}

#[test]
fn the_events_of_cancelled_waits_hide_no_other() {
    let (poller, pairs) = (Poller::new().unwrap(), [(); 100].map(|()| pair()));
    pairs.iter().for_each(|(near, _)| drop(Waiting::new(&poller, near, Interest::Writable)));
    assert_eq!(Waiting::new(&poller, &pairs[0].1, Interest::Writable).wakes(), 1);
}

#[test]
fn a_hang_up_or_an_error_counts_as_ready() {
    let (poller, (reader, writer)) = (Poller::new().unwrap(), std::io::pipe().unwrap());
    let read = Waiting::new(&poller, &reader, Interest::Readable);
    assert_eq!(read.wakes(), 0);
    drop(writer);
    assert_eq!(read.wakes(), 1);

    let (mut near, far) = pair();
    while near.write(&[0; 1 << 16]).is_ok() {}
    let write = Waiting::new(&poller, &near, Interest::Writable);
    assert_eq!(write.wakes(), 0);
    drop(far);
    assert_eq!(write.wakes(), 1);
}

#[test]
fn a_regular_file_is_always_ready_and_a_bad_number_is_an_error() {
    let (poller, file) = (Poller::new().unwrap(), std::fs::File::open(file!()).unwrap());
    assert_eq!(Waiting::new(&poller, &file, Interest::Readable).wakes(), 1);
    for fd in [-1, i32::MAX] {
        let error = poller.wait(fd, Interest::Readable, Arc::<Wakes>::default().into()).err().unwrap();
        assert!(error.status == Status::Invalid && error.text().contains(&fd.to_string()), "{error}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_number_that_is_reused_wakes_only_the_waits_for_its_new_file() {
    for old_file_lives_on in [false, true] {
        let (poller, (old, mut old_far), (new, mut new_far)) = (Poller::new().unwrap(), pair(), pair());
        let _copy = old_file_lives_on.then(|| old.try_clone().unwrap());
        let mut number = OwnedFd::from(old);
        let old_wait = Waiting::new(&poller, &number, Interest::Readable);
        rustix::io::dup2(&new, &mut number).unwrap();
        let new_wait = Waiting::new(&poller, &number, Interest::Readable);
        let _ = old_far.write(b"x");
        assert_eq!((old_wait.wakes(), new_wait.wakes()), (0, 0));
        new_far.write_all(b"x").unwrap();
        assert_eq!(old_wait.wakes(), 0);
        drop(old_wait);
        assert_eq!(new_wait.wakes(), 1);
    }
}
