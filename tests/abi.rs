//! Checks the committed header against the library, through what a C compiler makes of it in `abi.c`.

#![cfg(feature = "abi-check")]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::offset_of;

use shunt::ffi::*;

const COMMITTED: &str = include_str!("../include/shunt.h");

#[repr(C)]
struct Fact {
    name: *const c_char,
    value: u64,
}

#[repr(C)]
#[derive(Default)]
struct Journal([u8; 16]);

impl Journal {
    fn text(&self) -> &str {
        CStr::from_bytes_until_nul(&self.0).unwrap().to_str().unwrap()
    }
}

#[link(name = "abi_test", kind = "static")]
unsafe extern "C" {
    safe fn abi_layouts() -> *const Fact;
    safe fn abi_constants() -> *const Fact;
    fn abi_run_agent(letters: *const c_char, ending: shunt_status, seen: &mut Journal) -> c_int;
    fn abi_create_mchain(size: usize, tail: usize, seen: &mut Journal) -> shunt_status;
}

fn facts(table: extern "C" fn() -> *const Fact) -> BTreeMap<String, u64> {
    // SAFETY: a table is static, and ends with a null name.
    unsafe {
        let entries = (0..).map(|index| &*table().add(index)).take_while(|fact| !fact.name.is_null());
        entries.map(|fact| (CStr::from_ptr(fact.name).to_str().unwrap().into(), fact.value)).collect()
    }
}

#[test]
fn the_committed_header_is_fresh() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/shunt.h"));
    assert!(COMMITTED == generated, "include/shunt.h is stale; run scripts/update-header");
}

#[test]
fn c_and_rust_agree_on_layouts() {
    macro_rules! layouts {
        ($($name:ident { $($field:ident),* })*) => {
            [$(
                (stringify!($name), size_of::<$name>()),
                $((concat!(stringify!($name), ".", stringify!($field)), offset_of!($name, $field)),)*
            )*]
        };
    }
    let in_rust = layouts! {
        shunt_event { kind, reason, r#type, message, receiver, receiver_name, detail }
        shunt_send_options { struct_size, delay_ns, max_age_ns, flags, reserved }
        shunt_env_options { struct_size, flags, reaction, max_blocking_threads }
        shunt_explore_options { struct_size, first_seed, seeds, flags, reserved }
        shunt_stats_row { kind, reserved, name, dispatcher, offered, handled, dropped, refused, forwarded, waiting,
            high_water, workers, busy_workers, peak_workers, wait_p50_ns, wait_p99_ns, wait_max_ns, run_p50_ns,
            run_p99_ns, run_max_ns }
        shunt_limit { struct_size, capacity, wait_ns, max_age_ns, overflow, reserved, redirect, transform, key, user,
            destroy }
        shunt_mbox_options { struct_size, name, kind, reserved }
        shunt_mbox_table { struct_size, deliver, on_subscribers, destroy }
        shunt_binding_options { struct_size, filter, transform, user, destroy }
        shunt_mchain_options { struct_size, name, limit, flags, reserved, on_not_empty, on_empty, user, destroy, spin_ns }
        shunt_select_result { extracted, handled, sent, closed }
        shunt_coop_options { struct_size, name, parent, dispatcher, reaction, reserved }
        shunt_restart_options { struct_size, max_restarts, backoff_ns, max_backoff_ns, reset_after_ns, jitter }
        shunt_nats_options { struct_size, name, limit, events, timeout_ns, flags, reserved, token, username, password,
            credentials_file, ca_file, certificate_file, key_file }
        shunt_nats_event { kind, reserved, unconfirmed, name, text }
        shunt_nats_stored { sequence }
        shunt_nats_subject_options { struct_size, reply_types, reply_type_count, flags, reserved }
        shunt_nats_queue_options { struct_size, subject, replicas, max_messages, max_bytes }
        shunt_nats_import_options { struct_size, group, capacity, max_bytes, flags, max_deliveries, ack_wait_ns,
            retry_delay_ns }
        shunt_page_options { struct_size, address, hosts, port, reserved }
        shunt_task_options { struct_size, kind, group, state, message, start, user, destroy }
        shunt_continuation { resume, user, destroy }
        shunt_coop_end { coop, tag, reason, reserved, name, failure }
        shunt_agent_options { struct_size, name, dispatcher, priority, reaction, on_start, on_finish, user, destroy }
        shunt_subscription { struct_size, from, r#type, state, next_state, flags, reserved, handler, user, destroy }
        shunt_state_options { struct_size, name, parent, flags, reserved, on_enter, on_exit, user, destroy }
        shunt_lane { struct_size, name, types, type_count, priority, max_workers }
        shunt_dispatcher_options { struct_size, name, threads, max_threads, demands_per_turn, flags, idle_ns, lanes,
            lane_count, quotas, stack_size, cpus, cpu_count, on_thread_start, on_thread_stop, user, destroy }
        shunt_dispatcher_table { struct_size, push, bind, unbind, destroy }
    };
    let in_c = facts(abi_layouts);
    assert_eq!(in_c, in_rust.map(|(name, value)| (name.replace("r#", ""), value as u64)).into());

    let defined = COMMITTED.lines().filter_map(|line| line.strip_prefix("typedef struct ")?.strip_suffix(" {"));
    assert_eq!(defined.count(), in_c.keys().filter(|name| !name.contains('.')).count(), "a struct is not checked");
}

/// The constants that do not fit in an `int`, and so depend on how the header spells them.
#[test]
fn c_and_rust_agree_on_wide_constants() {
    let in_rust = [
        ("SHUNT_NEVER", SHUNT_NEVER),
        ("SHUNT_STATE_ANY", SHUNT_STATE_ANY),
        ("SHUNT_STATE_ALL", SHUNT_STATE_ALL),
        ("SHUNT_ALL_SUBSCRIBERS", SHUNT_ALL_SUBSCRIBERS as u64),
    ];
    assert_eq!(facts(abi_constants), in_rust.map(|(name, value)| (name.into(), value)).into());
}

fn run_agent(letters: &CStr, ending: shunt_status) -> Journal {
    let mut seen = Journal::default();
    // SAFETY: the environment has ended, and no callback is left, when this returns 0.
    let failed_line = unsafe { abi_run_agent(letters.as_ptr(), ending, &mut seen) };
    assert_eq!(failed_line, 0, "that line of abi.c failed");
    seen
}

#[test]
fn callbacks_run_in_order_and_user_data_is_destroyed_last() {
    assert_eq!(run_agent(c"abc", SHUNT_OK).text(), "<abc>~");
}

#[test]
fn the_text_of_a_failing_handler_reaches_the_hook() {
    assert_eq!(run_agent(c"a!", SHUNT_FAILED).text(), "<aF>~");
}

#[test]
fn options_are_read_only_if_some_version_has_their_size() {
    const KNOWN: usize = size_of::<shunt_mchain_options>();
    const FIRST: usize = std::mem::offset_of!(shunt_mchain_options, spin_ns);
    const WORD: usize = size_of::<usize>();
    for (size, tail, status, calls) in [
        (0, 1, SHUNT_OK, "<~"),
        (KNOWN, 1, SHUNT_OK, "<~"),
        (KNOWN + WORD, 0, SHUNT_OK, "<~"),
        (FIRST, 1, SHUNT_OK, "<~"),
        (FIRST - WORD, 0, SHUNT_INVALID, ""),
        (WORD, 0, SHUNT_INVALID, ""),
        (KNOWN + WORD, 1, SHUNT_INVALID, "~"),
        (FIRST - 1, 0, SHUNT_INVALID, ""),
        (usize::MAX, 0, SHUNT_TOO_LARGE, "~"),
    ] {
        let mut seen = Journal::default();
        // SAFETY: the options have a word to spare, and a size past that is refused unread.
        let created = unsafe { abi_create_mchain(size, tail, &mut seen) };
        assert_eq!((created, seen.text()), (status, calls), "struct_size {size}, tail {tail}");
    }
}
