//! What every store must do. Nothing here knows which one it is given.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use futures::StreamExt;
use singleton_operator::clock;
use singleton_operator::lease::{Record, Timings};
use singleton_operator::primitives::{
    Access, Ending, Error, Guard, MAX_NAME, MAX_RESULT, MAX_STATE, Options, Turn, Update,
};
use singleton_operator::store::{Change, Key, Kind, PAGE_SIZE, StoreError};

use super::subjects::{Peer, Subject};
use super::tap::Tap;
use crate::support::*;

/// The clauses that leave the server alone. They run at the same time.
pub fn check<S: Subject>(subject: &S) {
    // A new server grants nothing at first.
    let first = subject.peer();
    first.run(first.lock("first", 10).release()).unwrap();
    let clauses: [fn(&S); 13] = [
        of_racing_swaps_one_wins,
        a_version_never_comes_back,
        a_states_version_never_comes_back,
        a_watch_reports_the_record_and_its_changes,
        racing_lockers_take_turns,
        waiters_are_served_in_order,
        racing_callers_run_a_key_once,
        a_killed_holder_is_waited_out,
        a_holder_outlives_a_silent_connection_but_not_a_cut,
        a_forgotten_key_runs_again_at_once,
        work_that_ends_after_its_key_was_lost_keeps_its_result,
        a_holder_retries_its_state_and_writes_it_once,
        // These take the most work, so they go one by one.
        |subject| {
            a_listing_has_every_record(subject);
            odd_keys_stay_apart(subject);
            values_fit_up_to_their_limits(subject);
            sweeps_that_run_out_of_time_reach_every_key(subject);
        },
    ];
    thread::scope(|scope| clauses.iter().for_each(|clause| drop(scope.spawn(|| clause(subject)))));
}

pub fn check_restart(subject: &mut impl Subject) {
    let (holder, rival) = (subject.peer(), subject.peer());
    let guard = holder.lock("restart", 15);
    holder.run(guard.write_state(Update::set("kept"))).unwrap();
    assert_eq!(once(&holder, "before the restart", 1), Ok(1));
    let (held, token) = (guard.standing(), guard.token());
    let is_released = AtomicBool::new(false);

    thread::scope(|scope| {
        let successor = scope.spawn(|| {
            let successor = rival.lock("restart", 15);
            assert!(is_released.load(Ordering::SeqCst) || clock::now() >= held.borrow().grant.deadline);
            successor
        });
        wait_for("the rival to queue", || waiters(&holder, "restart") == 1);
        subject.crash();
        assert!(matches!(subject.peer().try_lock("during the outage"), Err(Error::Store(_))));
        subject.revive();
        let key = Key::of(Kind::Lock, "restart");
        wait_for("the holder to connect again", || holder.run(holder.store.read(&key)).is_ok());
        is_released.store(true, Ordering::SeqCst);
        holder.run(guard.release()).unwrap();

        let successor = successor.join().unwrap();
        assert!(successor.token() > token);
        assert_eq!(rival.run(successor.read_state()).unwrap().current.unwrap().data, b"kept");
        assert_eq!(once(&rival, "before the restart", 2), Ok(1));
    });
}

/// The earlier holder's time was over, and its token is lower. Call it as soon as `later` is granted.
#[track_caller]
pub fn assert_succeeds(later: &Guard, earlier: &Guard) {
    assert!(clock::now() >= earlier.standing().borrow().grant.deadline, "two holders at once");
    assert!(later.token() > earlier.token());
}

fn once(peer: &Peer, key: &str, result: usize) -> Result<usize, Error> {
    peer.run(peer.client.once(key, Options::new(), async |_| Ok::<_, Error>(result)))
}

pub fn waiters(peer: &Peer, lock: &str) -> usize {
    let entry = peer.run(peer.store.read(&Key::of(Kind::Lock, lock))).unwrap().unwrap();
    Record::decode(&entry.value).unwrap().line.len()
}

pub fn numbered(sequence: u64) -> Vec<u8> {
    Record { sequence, ..Record::free(1, Timings::plain(secs(10))) }.encode()
}

fn number(value: &[u8]) -> u64 {
    Record::decode(value).unwrap().sequence
}

/// Runs `work` on four peers at once, and passes each its number.
fn race<T: Send>(subject: &impl Subject, work: impl Fn(&Peer, usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let racers: Vec<_> = (0..4).map(|index| scope.spawn(move || work(&subject.peer(), index))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

pub fn of_racing_swaps_one_wins(subject: &impl Subject) {
    let key = Key::of(Kind::Lock, "counter");
    let increment = async |peer: &Peer| loop {
        let entry = peer.store.read(&key).await.unwrap();
        let next = entry.as_ref().map_or(0, |entry| number(&entry.value)) + 1;
        match peer.store.swap(&key, entry.as_ref().map(|entry| &entry.version), numbered(next)).await {
            Err(StoreError::Conflict) => {}
            written => return written.map(|_| next).unwrap(),
        }
    };
    let mut won =
        race(subject, |peer, _| (0..10).map(|_| peer.run(increment(peer))).collect::<Vec<_>>()).concat();
    won.sort_unstable();
    assert_eq!(won, (1..=40).collect::<Vec<_>>());
}

fn a_version_never_comes_back(subject: &impl Subject) {
    let (peer, key) = (subject.peer(), Key::of(Kind::Lock, "versions"));
    let store = &peer.store;
    peer.run(async {
        let old = store.swap(&key, None, numbered(1)).await.unwrap();
        assert_eq!(store.swap(&key, None, numbered(2)).await, Err(StoreError::Conflict));
        assert_eq!(store.read(&Key::of(Kind::State, "versions")).await, Ok(None));
        store.remove(&key, &old).await.unwrap();
        assert_eq!(store.remove(&key, &old).await, Err(StoreError::Conflict));
        assert_eq!(store.swap(&key, Some(&old), numbered(2)).await, Err(StoreError::Conflict));
        assert_eq!(store.read(&key).await, Ok(None));

        let new = store.swap(&key, None, numbered(1)).await.unwrap();
        assert_eq!(store.swap(&key, Some(&old), numbered(2)).await, Err(StoreError::Conflict));
        assert_eq!(store.remove(&key, &old).await, Err(StoreError::Conflict));
        assert_eq!(store.read(&key).await.unwrap().unwrap().version, new);
    });
}

/// Kubernetes writes a state in another way than a lease record.
fn a_states_version_never_comes_back(subject: &impl Subject) {
    let (peer, key) = (subject.peer(), Key::of(Kind::State, "replaced"));
    let document = || read("src/primitives/tests/fixtures/state-1.json").into_bytes();
    let swap = |expected| peer.run(peer.store.swap(&key, expected, document()));
    let old = swap(None).unwrap();
    peer.run(peer.store.remove(&key, &old)).unwrap();
    assert_eq!(swap(Some(&old)), Err(StoreError::Conflict));
    let new = swap(None).unwrap();
    assert_eq!(swap(Some(&old)), Err(StoreError::Conflict));
    swap(Some(&new)).unwrap();
    assert_eq!(swap(None), Err(StoreError::Conflict));
}

fn a_watch_reports_the_record_and_its_changes(subject: &impl Subject) {
    let (writer, watcher) = (subject.peer(), subject.peer());
    for key in [Key::of(Kind::Lock, "watched"), Key::of(Kind::Run, "watched")] {
        let first = writer.run(writer.store.swap(&key, None, numbered(1))).unwrap();
        let mut changes = watcher.run(watcher.store.watch(&key)).unwrap();
        let mut next = || match watcher.run(changes.next()).unwrap() {
            Change::Stored(entry) => Some((number(&entry.value), entry.version)),
            Change::Removed => None,
            Change::Unspecified => panic!("the watch did not say what changed"),
        };
        assert_eq!(next(), Some((1, first.clone())));
        let second = writer.run(writer.store.swap(&key, Some(&first), numbered(2))).unwrap();
        assert_eq!(next(), Some((2, second.clone())));
        writer.run(writer.store.remove(&key, &second)).unwrap();
        assert_eq!(next(), None);
    }
}

fn a_listing_has_every_record(subject: &impl Subject) {
    let peer = subject.peer();
    let keys: Vec<_> =
        (0..PAGE_SIZE + 10).map(|index| Key::of(Kind::Run, &format!("listed {index}"))).collect();
    for key in &keys {
        peer.run(peer.store.swap(key, None, numbered(7))).unwrap();
    }
    let (mut names, mut cursor) = (BTreeSet::new(), None);
    loop {
        let page = peer.run(peer.store.list(Kind::Run, cursor.as_deref())).unwrap();
        assert!(page.entries.iter().all(|(name, _)| name.starts_with("once.")), "another kind is listed");
        names.extend(
            page.entries.into_iter().filter(|(_, entry)| number(&entry.value) == 7).map(|(name, _)| name),
        );
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    assert!(keys.iter().all(|key| names.contains(&key.name)));
}

fn racing_lockers_take_turns(subject: &impl Subject) {
    let (tokens, is_taken) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    race(subject, |peer, _| {
        for _ in 0..5 {
            let guard = peer.lock("race", 15);
            assert!(!is_taken.swap(true, Ordering::SeqCst), "two holders at once");
            tokens.lock().unwrap().push(guard.token());
            let count = peer.run(guard.read_state()).unwrap().current.map_or(0, |current| current.data[0]);
            peer.run(guard.write_state(Update::set([count + 1]))).unwrap();
            is_taken.store(false, Ordering::SeqCst);
            peer.run(guard.release()).unwrap();
        }
    });
    assert!(tokens.lock().unwrap().is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(state(&subject.peer(), "race"), [20]);
}

fn waiters_are_served_in_order(subject: &impl Subject) {
    let holder = subject.peer();
    let (guard, served) = (holder.lock("queue", 15), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for place in 1..=3 {
            scope.spawn(move || {
                let waiter = subject.peer();
                let guard = waiter.lock("queue", 15);
                served.lock().unwrap().push(place);
                waiter.run(guard.release()).unwrap();
            });
            wait_for("the waiter to queue", || waiters(&holder, "queue") == place);
        }
        holder.run(guard.release()).unwrap();
    });
    assert_eq!(*served.lock().unwrap(), [1, 2, 3]);
}

fn racing_callers_run_a_key_once(subject: &impl Subject) {
    let runs = AtomicUsize::new(0);
    let results = race(subject, |peer, index| {
        let work = async |_: &Guard| {
            runs.fetch_add(1, Ordering::SeqCst);
            tokio::time::sleep(millis(200)).await;
            Ok::<_, Error>(index)
        };
        peer.run(peer.client.once("payout", Options::new(), work)).unwrap()
    });
    assert_eq!((runs.into_inner(), &results), (1, &vec![results[0]; 4]));
    assert_eq!(once(&subject.peer(), "payout", 9), Ok(results[0]));
}

fn a_forgotten_key_runs_again_at_once(subject: &impl Subject) {
    let (caller, operator) = (subject.peer(), subject.peer());
    assert_eq!(once(&caller, "forgotten", 1), Ok(1));
    operator.run(operator.client.forget_run("forgotten")).unwrap();
    assert_eq!(once(&caller, "forgotten", 2), Ok(2));
}

fn work_that_ends_after_its_key_was_lost_keeps_its_result(subject: &impl Subject) {
    let ((runner, cable), later) = (subject.peer_on_cable(), subject.peer());
    let blocking = async |guard: &Guard| {
        cable.cut();
        wait_for("the notice", || !guard.is_held());
        cable.reconnect();
        Ok::<_, Error>(1)
    };
    assert_eq!(runner.run(runner.client.once("late", Options::new().lease(secs(8)), blocking)), Ok(1));
    let retry = later.client.once("late", Options::new().retry(true), async |_| Ok::<_, Error>(2));
    assert_eq!(later.run(retry), Ok(1));
}

fn a_holder_retries_its_state_and_writes_it_once(subject: &impl Subject) {
    let (holder, tap) = subject.tapped_peer(|tap| tap);
    let guard = holder.lock("retried", 15);
    let (refused, lost) =
        (StoreError::Unavailable("no leader".into()), StoreError::Unknown("no answer".into()));
    let fail =
        |faults: &[&StoreError]| tap.state_faults.lock().unwrap().extend(faults.iter().copied().cloned());
    fail(&[&refused, &lost, &refused]);
    assert_eq!(holder.run(guard.read_state()).map(|found| found.current), Ok(None));
    for (version, faults) in [(0, [&refused, &refused]), (1, [&lost, &refused])] {
        fail(&faults);
        assert_eq!(holder.run(guard.write_state(Update::set("x").if_version(version))), Ok(version + 1));
    }
}

/// It follows the clause that fills more than a page.
fn sweeps_that_run_out_of_time_reach_every_key(subject: &impl Subject) {
    let (writer, (sweeper, _)) =
        (subject.peer(), subject.tapped_peer(|tap| Tap { page_time: secs(2), ..tap }));
    let run = |peer: &Peer, key: &str, expire| {
        peer.run(peer.client.once(key, Options::new().expire(secs(expire)), async |_| Ok::<_, Error>(())))
            .unwrap();
    };
    // These are last by name, and enough for some to be late in any other order.
    let keys: Vec<_> = (0..12).map(|index| format!("zz {index}")).collect();
    keys.iter().for_each(|key| run(&writer, key, 3));
    wait_for("the keys to expire", || writer.run(writer.client.run("zz 11")).is_err());
    let is_stored = |key: &String| writer.run(writer.store.read(&Key::of(Kind::Run, key))).unwrap().is_some();
    let is_swept = |round: u32| {
        run(&sweeper, &format!("sweeper {round}"), 1);
        !keys.iter().any(is_stored)
    };
    assert!((0..8).any(is_swept), "expired records are left");
}

fn a_killed_holder_is_waited_out(subject: &impl Subject) {
    let (victim, heir) = (subject.peer(), subject.peer());
    let lost = victim.lock("killed", 8);
    let run = victim.run(victim.client.begin_run("killed", Options::new().lease(secs(8)))).unwrap();
    assert!(matches!(run, Turn::Granted(_)));
    drop(victim);

    thread::scope(|scope| {
        scope.spawn(|| assert_succeeds(&heir.lock("killed", 15), &lost));
        assert!(matches!(once(&heir, "killed", 1), Err(Error::Interrupted { .. })));
    });
}

fn a_holder_outlives_a_silent_connection_but_not_a_cut(subject: &impl Subject) {
    let ((holder, cable), rival) = (subject.peer_on_cable(), subject.peer());
    let guard = holder.lock("silent", 15);
    thread::scope(|scope| {
        let successor = scope.spawn(|| {
            let successor = rival.lock("silent", 15);
            assert_succeeds(&successor, &guard);
            successor
        });
        cable.reconnect();
        let silenced = clock::now();
        wait_for("a renewal on a new connection", || {
            assert!(guard.is_held(), "a silent connection cost the lock");
            guard.standing().borrow().grant.deadline > silenced + secs(15)
        });

        cable.cut();
        let successor = successor.join().unwrap();
        rival.run(successor.write_state(Update::set("new"))).unwrap();
        cable.reconnect();
        let stale = holder.client.state("silent").unwrap();
        wait_for("the old holder to be refused", || {
            match holder.run(stale.write(Access::Holder(guard.token()), Update::set("old"))) {
                Err(Error::Store(_)) => false,
                refusal => matches!(refusal, Err(Error::StaleToken { .. })) || panic!("{refusal:?}"),
            }
        });
    });
}

fn state(peer: &Peer, name: &str) -> Vec<u8> {
    peer.run(peer.client.state(name).unwrap().read(Access::Outsider)).unwrap().current.unwrap().data
}

fn odd_keys_stay_apart(subject: &impl Subject) {
    let longest = "é".repeat(MAX_NAME / 2);
    let names = [
        "a/b",
        "a-b",
        "A-b",
        "a-b ",
        "..",
        "life",
        "#life",
        "*",
        "'; DROP TABLE x; --",
        "\r\n\0\"\\",
        "鍵🔑",
        &longest,
    ];
    let (writer, reader) = (subject.peer(), subject.peer());
    // They are all held at once, which two names for one record would not allow.
    let guards = names.map(|name| writer.lock(name, 15));
    for (index, (name, guard)) in names.iter().zip(guards).enumerate() {
        writer.run(guard.write_state(Update::set(*name))).unwrap();
        writer.run(guard.release()).unwrap();
        assert_eq!(once(&writer, name, index), Ok(index));
    }
    let audited: Vec<_> = reader.run(reader.client.runs()).unwrap().into_iter().map(|run| run.key).collect();
    for (index, name) in names.iter().enumerate() {
        assert_eq!(state(&reader, name), name.as_bytes());
        assert_eq!(once(&reader, name, usize::MAX), Ok(index));
        assert!(audited.iter().any(|key| key == name), "{name:?} is not in {audited:?}");
    }
    assert!(matches!(reader.try_lock(&(longest + "x")), Err(Error::Invalid(_))));
}

fn values_fit_up_to_their_limits(subject: &impl Subject) {
    let (writer, reader) = (subject.peer(), subject.peer());
    let noise = |length| std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect::<Vec<_>>();
    let (values, written) =
        ([noise(MAX_STATE), noise(MAX_STATE), noise(MAX_STATE)], writer.client.state("large").unwrap());
    for value in &values {
        writer.run(written.write(Access::Outsider, Update::set(value.clone()))).unwrap();
    }
    let refusal = writer.run(written.write(Access::Outsider, Update::set(noise(MAX_STATE + 1))));
    assert!(matches!(refusal, Err(Error::TooLarge { .. })));
    let found = reader.run(reader.client.state("large").unwrap().read(Access::Outsider)).unwrap();
    assert!(found.previous.unwrap().data == values[1] && found.current.unwrap().data == values[2]);

    let Turn::Granted(winner) = writer.run(writer.client.begin_run("large", Options::new())).unwrap() else {
        panic!("the key has run")
    };
    let result = noise(MAX_RESULT);
    writer.run(winner.finish(Ending::Exited { exit_code: 0, result: result.clone() })).unwrap();
    let run = reader.run(reader.client.run("large")).unwrap();
    assert!(run.result == result && !run.truncated);
}
