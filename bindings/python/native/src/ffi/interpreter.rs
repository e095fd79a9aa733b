//! The GIL, signals and the interpreter's end.
//!
//! Invariants:
//! - `current` is the call that the library is serving on this thread, and null while Python code runs inside it.
//! - The GIL is released behind PyO3's back, so the library reaches Python only through `enter`, which takes it.
//! - A worker keeps the GIL only between callbacks, and calls `on_wait` before it sleeps.
//! - After `close_interpreter` no thread starts to take the GIL here.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyException, PyKeyboardInterrupt};
use pyo3::ffi::{self as python, PyGILState_STATE};
use pyo3::prelude::*;

use super::{CLOSED, NEVER, OK, Object, Status, sys};
use crate::package;

const SIGNAL_PERIOD_NS: u64 = 50_000_000;
/// A handler that is a built-in function never offers the GIL to other threads, as bytecode does. This must outlast the
/// switch interval of 5 ms: a release hands the GIL over only to a thread that has waited that long.
const LONGEST_KEEP: Duration = Duration::from_millis(10);
const CALLBACKS_PER_LOOK_AT_THE_CLOCK: u32 = 16;
const LONGEST_HANDOVER: Duration = Duration::from_micros(3);

/// Relaxed: it is set before any other thread can use this module.
static MAIN_THREAD: AtomicUsize = AtomicUsize::new(0);
// SeqCst: a thread counts itself and then reads the flag, while the closer sets that and then reads the count.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static ENTERING: AtomicUsize = AtomicUsize::new(0);
/// A hint, so relaxed: the latest thread to send has not been seen to release the GIL since.
static SENDER_HAS_GIL: AtomicBool = AtomicBool::new(false);
/// Relaxed, as the GIL guards it: some thread diverts its sends.
static ANY_DIVERTS: AtomicBool = AtomicBool::new(false);
/// Relaxed, likewise.
static HAS_ENDLESS_WAITS: AtomicBool = AtomicBool::new(false);

/// One call from Python into the library.
struct Call {
    /// Set once the GIL has been released.
    released: Cell<*mut python::PyThreadState>,
    /// What a signal handler has raised meanwhile.
    interruption: Cell<Option<Box<PyErr>>>,
}

impl Call {
    /// The first one counts. Returns whether there is one now.
    fn interrupt(&self, error: Option<PyErr>) -> bool {
        let first = self.interruption.take().or(error.map(Box::new));
        let is_interrupted = first.is_some();
        self.interruption.set(first);
        is_interrupted
    }
}

struct Thread {
    current: Cell<*const Call>,
    has_wait_hook: Cell<bool>,
    diverts_sends: Cell<bool>,
    /// How many callbacks it is inside.
    depth: Cell<u32>,
    /// Beside a computing thread, each release of the GIL can cost a whole switch interval. So a busy worker keeps it,
    /// while this object is true.
    keeps_gil_while: Cell<*mut python::PyObject>,
    kept_since: Cell<Option<Instant>>,
    callbacks: Cell<u32>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            current: Cell::new(null()),
            has_wait_hook: Cell::new(false),
            diverts_sends: Cell::new(false),
            depth: Cell::new(0),
            keeps_gil_while: Cell::new(null_mut()),
            kept_since: Cell::new(None),
            callbacks: Cell::new(0),
        }
    };
    static THREAD_STATE: KeptThreadState = const { KeptThreadState };
}

#[inline(always)]
fn this_thread<'a>() -> &'a Thread {
    // SAFETY: it has no destructor, and a reference to cells cannot leave the thread.
    THREAD.with(|thread| unsafe { &*std::ptr::from_ref(thread) })
}

fn thread_number() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

fn is_main_thread() -> bool {
    thread_number() == MAIN_THREAD.load(Relaxed)
}

pub fn open_interpreter(main_thread: usize) {
    extern "C" fn reset_in_child() {
        MAIN_THREAD.store(thread_number(), Relaxed);
        ENTERING.store(0, SeqCst);
        this_thread().has_wait_hook.set(false);
    }
    MAIN_THREAD.store(main_thread, Relaxed);
    // SAFETY: Python never unloads an extension.
    unsafe { libc::pthread_atfork(None, None, Some(reset_in_child)) };
}

/// From now on the library's callbacks fail, and do not touch Python.
#[pyfunction]
pub fn close_interpreter(py: Python<'_>) {
    IS_CLOSED.store(true, SeqCst);
    py.detach(|| {
        while ENTERING.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
    });
}

/// Lets this worker keep the GIL from one callback to the next while `flag` is true. None ends that.
#[pyfunction]
pub fn keep_gil_while(py: Python<'_>, flag: Option<Object<'_>>) {
    let thread = this_thread();
    thread.install_wait_hook();
    let earlier = thread.keeps_gil_while.replace(flag.map_or(null_mut(), Bound::into_ptr));
    // SAFETY: the cell owned that reference.
    drop(unsafe { Bound::from_owned_ptr_or_opt(py, earlier) });
}

/// Says whether this thread's sends go through the package's `divert` if they might wait for ever. From the first call
/// on, so do all sends in the context of an `async def` handler.
#[pyfunction]
pub fn divert_sends(is_on: bool) {
    ANY_DIVERTS.store(true, Relaxed);
    this_thread().diverts_sends.set(is_on);
}

/// From now on some limit may have a sender wait for ever.
#[pyfunction]
pub fn expect_endless_waits() {
    HAS_ENDLESS_WAITS.store(true, Relaxed);
}

#[inline]
pub fn diverts_sends(py: Python<'_>) -> bool {
    ANY_DIVERTS.load(Relaxed)
        && ((HAS_ENDLESS_WAITS.load(Relaxed) && this_thread().diverts_sends.get()) || has_turn(py))
}

#[inline(never)]
fn has_turn(py: Python<'_>) -> bool {
    static GET: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
    let get = GET.get_or_try_init(py, || package::get(py, "get_turn").map(Bound::unbind));
    let turn = get.and_then(|get| get.bind(py).call0());
    turn.map_err(|error| attach(|_| drop(error))).is_ok_and(|turn| !turn.is_none())
}

/// Calls the library. With `keeps_gil`, the GIL is released only if that really waits. Fails if a signal handler has.
#[inline(always)]
pub fn call<R>(_: Python<'_>, keeps_gil: bool, function: impl FnOnce() -> R) -> PyResult<R> {
    let thread = this_thread();
    thread.install_wait_hook();
    // SAFETY: the token shows that the GIL is held.
    let released = if keeps_gil { null_mut() } else { unsafe { python::PyEval_SaveThread() } };
    let call = Call { released: Cell::new(released), interruption: Cell::new(None) };
    let outer = thread.current.replace(&call);
    SENDER_HAS_GIL.store(keeps_gil, Relaxed);
    let result = function();
    thread.current.set(outer);
    if !call.released.get().is_null() {
        take_gil_back(call.released.get());
    }
    call.interruption.take().map_or(Ok(result), |error| Err(*error))
}

/// Whoever ended a wait often begins its own a moment later. Asking for the GIL before then would mean sleeping.
fn take_gil_back(state: *mut python::PyThreadState) {
    if SENDER_HAS_GIL.load(Relaxed) {
        let start = Instant::now();
        while SENDER_HAS_GIL.load(Relaxed) && start.elapsed() < LONGEST_HANDOVER {
            std::hint::spin_loop();
        }
    }
    // SAFETY: it is the state that this thread saved.
    sleep_if_unwound(|| unsafe { PyEval_RestoreThread(state) });
}

extern "C" fn on_wait(_: *mut c_void) -> Status {
    // SAFETY: a call outlives its time as the current one.
    let Some(call) = (unsafe { this_thread().current.get().as_ref() }) else {
        release_kept_gil();
        return OK;
    };
    if call.released.get().is_null() {
        // A loop in C, such as list(chain), may make only short waits, and never looks for signals itself.
        if is_main_thread() && !call.interrupt(None) {
            let outer = this_thread().current.replace(null());
            // SAFETY: a call that has not released the GIL holds it.
            call.interrupt(unsafe { Python::assume_attached() }.check_signals().err());
            this_thread().current.set(outer);
        }
        // SAFETY: likewise.
        call.released.set(unsafe { python::PyEval_SaveThread() });
        SENDER_HAS_GIL.store(false, Relaxed);
    } else if is_main_thread() && !call.interrupt(None) {
        enter(|py| {
            call.interrupt(py.check_signals().err());
            Ok(())
        });
    }
    if call.interrupt(None) { sys::SHUNT_INTERRUPTED as Status } else { OK }
}

pub fn release_kept_gil() {
    let thread = this_thread();
    if thread.depth.get() == 0 && thread.kept_since.take().is_some() {
        // SAFETY: this is the release that `leave` left out.
        unsafe { python::PyGILState_Release(PyGILState_STATE::PyGILState_UNLOCKED) };
        SENDER_HAS_GIL.store(false, Relaxed);
    }
}

impl Thread {
    #[inline(always)]
    fn install_wait_hook(&self) {
        if !self.has_wait_hook.get() {
            self.has_wait_hook.set(true);
            let period = if is_main_thread() { SIGNAL_PERIOD_NS } else { NEVER };
            // SAFETY: the hook has no user data.
            unsafe { sys::shunt_thread_on_wait(Some(on_wait), null_mut(), period) };
        }
    }

    /// `taken` is what the callback got from `take_gil`, unless it found the GIL kept.
    #[inline(always)]
    fn leave(&self, taken: Option<PyGILState_STATE>) {
        let flag = self.keeps_gil_while.get();
        // SAFETY: the GIL is held, and the cell owns the flag.
        let may_keep = self.depth.get() == 0 && !flag.is_null() && unsafe { python::PyObject_IsTrue(flag) } == 1;
        match taken {
            Some(PyGILState_STATE::PyGILState_UNLOCKED) if may_keep => self.kept_since.set(Some(Instant::now())),
            // SAFETY: it pairs with `take_gil`.
            Some(state) => unsafe { python::PyGILState_Release(state) },
            None => {
                self.callbacks.set(self.callbacks.get().wrapping_add(1));
                let should_look = self.callbacks.get().is_multiple_of(CALLBACKS_PER_LOOK_AT_THE_CLOCK);
                if !may_keep || (should_look && self.kept_since.get().is_some_and(|at| at.elapsed() > LONGEST_KEEP)) {
                    release_kept_gil();
                }
            }
        }
    }
}

/// `None` once the interpreter is closed.
fn take_gil() -> Option<PyGILState_STATE> {
    ENTERING.fetch_add(1, SeqCst);
    // SAFETY: an interpreter that is not closed is alive, and closing waits for those who are entering.
    let taken = (!IS_CLOSED.load(SeqCst))
        .then(|| unsafe { (python::PyGILState_GetThisThreadState().is_null(), python::PyGILState_Ensure()) });
    ENTERING.fetch_sub(1, SeqCst);
    let (is_new, state) = taken?;
    if is_new && THREAD_STATE.try_with(|_| ()).is_ok() {
        // SAFETY: the GIL is held. `KeptThreadState` releases this count.
        unsafe { python::PyGILState_Ensure() };
        Python::attach(name_thread);
    }
    Some(state)
}

fn name_thread(py: Python<'_>) {
    let mut name = [0u8; 64];
    // SAFETY: the buffer has that length.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    if let Err(error) = package::call(py, "name_thread", (name,)) {
        error.write_unraisable(py, None);
    }
}

/// Keeps a foreign thread's Python state until it ends. Otherwise each handler would pay for a new one, and lose its
/// threading.local().
struct KeptThreadState;

impl Drop for KeptThreadState {
    fn drop(&mut self) {
        release_kept_gil();
        if let Some(state) = take_gil() {
            // SAFETY: one release for the kept count, and the last for this one.
            unsafe {
                python::PyGILState_Release(PyGILState_STATE::PyGILState_LOCKED);
                python::PyGILState_Release(state);
            }
        }
    }
}

/// Does `work` from any thread. Its exception becomes a failure, except that Closed becomes SHUNT_CLOSED.
pub fn enter(work: impl FnOnce(Python<'_>) -> PyResult<()>) -> Status {
    enter_passing(CLOSED, |_| attach(work))
}

/// Tells PyO3 that the GIL is held, so that it does not put off the release of a `Py` or a `PyErr`.
pub fn attach<R>(work: impl FnOnce(Python<'_>) -> R) -> R {
    // SAFETY: only those who hold the GIL call this, so the interpreter is alive.
    unsafe { Python::attach_unchecked(work) }
}

/// Like `enter` without `attach`. The exception for `passed` also becomes its status.
#[inline(always)]
pub fn enter_passing(passed: Status, work: impl FnOnce(Python<'_>) -> PyResult<()>) -> Status {
    let thread = this_thread();
    // Relaxed: whoever set the flag had the GIL before this thread.
    let has_gil = thread.depth.get() == 0 && thread.kept_since.get().is_some() && !IS_CLOSED.load(Relaxed);
    thread.depth.set(thread.depth.get() + 1);
    let call = thread.current.replace(null());
    let taken = if has_gil { None } else { take_gil() };
    let status = (has_gil || taken.is_some()).then(|| {
        // SAFETY: the GIL is held.
        let py = unsafe { Python::assume_attached() };
        // A destructor may run while an exception is on its way.
        let pending = if !has_gil && PyErr::occurred(py) { PyErr::take(py) } else { None };
        // SAFETY: a call outlives the callbacks that it causes.
        let status = work(py).map_or_else(|error| report(error, passed, unsafe { call.as_ref() }), |()| OK);
        if let Some(pending) = pending {
            attach(|py| pending.restore(py));
        }
        status
    });
    thread.current.set(call);
    thread.depth.set(thread.depth.get() - 1);
    let Some(status) = status else {
        release_kept_gil();
        return fail(c"the Python interpreter is exiting");
    };
    thread.leave(taken);
    status
}

fn fail(text: &CStr) -> Status {
    // SAFETY: it is a C string.
    unsafe { sys::shunt_fail(text.as_ptr()) }
}

/// Ctrl-C or sys.exit() in a callback on the main thread also has to reach the code that made `call`.
#[cold]
fn report(error: PyErr, passed: Status, call: Option<&Call>) -> Status {
    attach(|py| {
        let exception = error.into_value(py).into_bound(py);
        let described = package::call(py, "describe", (&exception, passed));
        let (status, text) =
            described.and_then(|pair| pair.extract()).unwrap_or((None, b"a Python exception".to_vec()));
        if !exception.is_instance_of::<PyException>() && is_main_thread() {
            if let Some(call) = call {
                call.interrupt(Some(PyErr::from_value(exception.clone().into_any())));
            } else if exception.is_instance_of::<PyKeyboardInterrupt>() {
                // SAFETY: it has no conditions.
                unsafe { python::PyErr_SetInterrupt() };
            }
        }
        // Its destructor may call the library, and replace the text.
        drop(exception);
        let failed = fail(&std::ffi::CString::new(text).unwrap_or_default());
        status.unwrap_or(failed)
    })
}

// A finalising interpreter ends a daemon thread with pthread_exit() when that wants the GIL. The unwinding would drop
// objects without the GIL, and abort in the library's frames. So it is stopped in the frame that calls one of these.
unsafe extern "C-unwind" {
    fn PyObject_CallFunctionObjArgs(callable: *mut python::PyObject, ...) -> *mut python::PyObject;
    fn PyEval_RestoreThread(state: *mut python::PyThreadState);
}

#[inline(always)]
pub fn sleep_if_unwound<R>(function: impl FnOnce() -> R) -> R {
    struct Sleeper;
    impl Drop for Sleeper {
        fn drop(&mut self) {
            loop {
                std::thread::sleep(Duration::from_secs(3600));
            }
        }
    }
    let sleeper = Sleeper;
    let result = function();
    std::mem::forget(sleeper);
    result
}

/// The way to call whatever may run bytecode.
#[inline(always)]
pub fn call_python<'py>(function: &Object<'py>, arguments: &[Object<'py>]) -> PyResult<Object<'py>> {
    assert!(arguments.len() <= 4);
    let [a, b, c, d, end] = [0, 1, 2, 3, 4].map(|index| arguments.get(index).map_or(null_mut(), Bound::as_ptr));
    let callable = function.as_ptr();
    // SAFETY: the arguments are alive, and end at the first null.
    let result = sleep_if_unwound(|| unsafe { PyObject_CallFunctionObjArgs(callable, a, b, c, d, end) });
    // SAFETY: it is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}
