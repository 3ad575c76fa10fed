use std::pin::pin;

use futures::future::{join_all, pending};

use super::*;
use crate::lease::{MAX_LINE, Member, Record};
use crate::primitives::{Error, MAX_NAME};

async fn until_queued(client: &Client, name: &str, waiters: usize) {
    let is_short = |(record, _): (Record, _)| record.line.len() != waiters;
    while client.record(&Key::of(Kind::Lock, name)).await.unwrap().is_none_or(is_short) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test]
async fn a_free_lock_costs_one_read_and_two_writes() {
    let (client, link, _) = two_clients();
    client.with_lock("a", Options::new(), async |_| ()).await.unwrap();
    assert_eq!(
        link.requests().into_iter().filter(|verb| *verb != "watch").collect::<Vec<_>>(),
        ["read", "swap", "swap"]
    );
}

#[tokio::test]
async fn waiters_are_served_in_the_order_of_their_arrival() {
    let client = Client::in_memory();
    let first = client.lock("a", Options::new()).await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=20 {
        let own = client.clone();
        waiters.push(tokio::spawn(async move {
            own.with_lock("a", Options::new(), async |guard| guard.token()).await
        }));
        until_queued(&client, "a", place).await;
    }
    drop(first);
    let tokens: Vec<_> = join_all(waiters).await.into_iter().map(|token| token.unwrap().unwrap()).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[tokio::test]
async fn a_waiter_that_is_cancelled_leaves_the_queue_and_the_lock_alone() {
    let client = Client::in_memory();
    let holder = client.lock("a", Options::new()).await.unwrap();
    tokio::select! {
        _ = client.lock("a", Options::new()) => panic!("granted twice"),
        () = until_queued(&client, "a", 1) => {}
    }
    until_queued(&client, "a", 0).await;
    assert!(holder.is_held());
    assert!(matches!(client.lock("a", at_once()).await, Err(Error::Timeout { .. })));
}

#[tokio::test]
async fn work_is_cancelled_before_the_next_holder_begins() {
    let (client, link, rival) = two_clients();
    let (began, has_begun) = tokio::sync::oneshot::channel();
    let mut first = pin!(client.with_lock("a", Options::new().lease(BRIEF), async |_| {
        link.set(Fault::Away);
        let (_alive, is_alive) = tokio::sync::watch::channel(());
        began.send(is_alive).unwrap();
        pending::<()>().await;
    }));
    let second = async {
        let is_alive = has_begun.await.unwrap();
        rival.with_lock("a", Options::new(), async |_| is_alive.has_changed().is_ok()).await
    };
    let (first, overlapped) = tokio::join!(&mut first, second);
    assert_eq!((first, overlapped), (Err(Error::Lost { subject: "lock \"a\"".into() }), Ok(false)));
}

#[tokio::test]
async fn a_panic_in_the_work_releases_the_lock() {
    let client = Client::in_memory();
    let own = client.clone();
    let work =
        tokio::spawn(async move { own.with_lock("a", Options::new(), async |_| panic!("on purpose")).await });
    let _: tokio::task::JoinError = work.await.map(|_: Result<(), Error>| ()).unwrap_err();
    client.flush().await;
    assert!(client.lock("a", at_once()).await.is_ok());
}

#[tokio::test]
async fn names_and_leases_beyond_the_limits_are_refused() {
    let client = Client::in_memory();
    assert!(client.lock(&"é".repeat(MAX_NAME / 2), at_once()).await.is_ok());
    let brief = Options::new().lease(Duration::from_millis(999));
    for (name, options) in [("", at_once()), (&"x".repeat(MAX_NAME + 1), at_once()), ("a", brief)] {
        assert!(matches!(client.lock(name, options).await, Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn a_full_line_turns_callers_away_only_behind_a_live_holder() {
    let (client, key) = (Client::in_memory(), Key::of(Kind::Lock, "a"));
    let holder = client.lock("a", Options::new()).await.unwrap();
    let dead = || (0..MAX_LINE).map(|uid| Member { uid: uid.to_string(), ..Member::default() }).collect();
    client.update_record(&key, |record| Some(Record { line: dead(), ..record?.successor() })).await.unwrap();
    assert!(matches!(client.lock("a", Options::new()).await, Err(Error::Busy(_))));
    holder.release().await.unwrap();
    let waited = tokio::time::timeout(BRIEF / 10, client.lock("a", Options::new())).await;
    assert!(waited.is_err(), "the caller did not wait for those ahead to be skipped");
}
