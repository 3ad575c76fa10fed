//! What every store must do when many callers want one lock.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use futures::future::join_all;
use singleton_operator::clock;
use singleton_operator::primitives::{Error, Options};

use super::conformance::waiters;
use super::subjects::Subject;
use super::tap::Tap;
use crate::support::*;

/// These keep a processor busy, so one store runs them at a time.
pub fn check(subject: &impl Subject) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let clauses = [
        a_distant_holder_keeps_its_lock_among_busy_callers,
        a_distant_waiter_gets_its_turn_among_busy_callers,
        a_long_queue_keeps_its_order_and_costs_each_waiter_few_messages,
    ];
    super::run_each(clauses.map(|clause| move || clause(subject)));
}

/// Runs `action` while nearby callers ask for the lock again and again. It gets the count of their turns.
fn among_busy_callers<T>(
    subject: &impl Subject,
    (name, options): (&str, Options),
    action: impl FnOnce(&AtomicUsize) -> T,
) -> T {
    let (nearby, turns, is_over) = (subject.peer(), AtomicUsize::new(0), AtomicBool::new(false));
    let ask = async || {
        while !is_over.load(Ordering::Relaxed) {
            let turn =
                nearby.client.with_lock(name, options, async |_| turns.fetch_add(1, Ordering::Relaxed));
            assert!(matches!(turn.await, Ok(_) | Err(Error::Timeout { .. })));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| nearby.run(join_all((0..6).map(|_| ask()))));
        let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| action(&turns)));
        is_over.store(true, Ordering::Relaxed);
        done.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn a_distant_holder_keeps_its_lock_among_busy_callers(subject: &impl Subject) {
    let (holder, _) = subject.tapped_peer(|tap| Tap { round_trip: millis(160), ..tap });
    let (guard, began) = (holder.lock("distant holder", 12), clock::now());
    among_busy_callers(subject, ("distant holder", Options::new().wait(millis(60))), |_| {
        wait_for("a renewal", || {
            assert!(guard.is_held(), "callers that came and went cost the holder its lock");
            guard.standing().borrow().grant.deadline > began + secs(14)
        });
    });
}

fn a_distant_waiter_gets_its_turn_among_busy_callers(subject: &impl Subject) {
    let (waiter, _) = subject.tapped_peer(|tap| Tap { round_trip: millis(160), ..tap });
    among_busy_callers(subject, ("distant waiter", Options::new()), |turns| {
        wait_for("the lock to be busy", || turns.load(Ordering::Relaxed) > 10);
        let turn = waiter.run(waiter.client.lock("distant waiter", Options::new().wait(secs(15))));
        waiter.run(turn.expect("the distant waiter's turn").release()).unwrap();
    });
}

fn a_long_queue_keeps_its_order_and_costs_each_waiter_few_messages(subject: &impl Subject) {
    const WAITERS: usize = 60;
    let (holder, (queue, tap)) = (subject.peer(), subject.tapped_peer(|tap| tap));
    let guard = holder.lock("long queue", 15);
    let tasks: Vec<_> = (1..=WAITERS)
        .map(|place| {
            let client = queue.client.clone();
            let task = queue.spawn(async move {
                client.with_lock("long queue", Options::new(), async |guard| guard.token()).await.unwrap()
            });
            wait_for("the waiter to queue", || waiters(&holder, "long queue") == place);
            task
        })
        .collect();
    tap.messages.store(0, Ordering::Relaxed);
    holder.run(guard.release()).unwrap();
    let tokens: Vec<_> = queue.run(join_all(tasks)).into_iter().map(Result::unwrap).collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
    // Every waiter hearing of every turn would be 60 for each.
    let messages = tap.messages.load(Ordering::Relaxed) / WAITERS;
    assert!(messages < 40, "{messages} messages for each waiter");
}
