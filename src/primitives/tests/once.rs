use std::sync::atomic::{AtomicU32, Ordering};

use futures::future::join_all;

use super::*;
use crate::lease::Record;
use crate::primitives::{Ending, Error, MAX_RESULT, RunGuard, Status, Turn};

async fn ask(client: &Client, options: Options, answer: Result<u32, &str>) -> Result<u32, Error> {
    client.once("k", options, async |_| answer).await
}

async fn win(client: &Client, options: Options) -> Box<RunGuard> {
    let Ok(Turn::Granted(winner)) = client.begin_run("k", options).await else { panic!("not granted") };
    winner
}

async fn statuses(client: &Client) -> Vec<Status> {
    client.run("k").await.unwrap().attempts.iter().map(|attempt| attempt.status).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_racers_run_it_once_and_share_its_result() {
    let (store, count) = (MemoryStore::new(), Arc::new(AtomicU32::new(0)));
    let racers = (0..100).map(|_| {
        let (client, count) = (connect(&store).0, count.clone());
        let work = async move |_: &_| Ok::<_, Error>(count.fetch_add(1, Ordering::Relaxed));
        tokio::spawn(async move { client.once("k", Options::new(), work).await })
    });
    assert!(join_all(racers).await.into_iter().all(|answer| answer.unwrap() == Ok(0)));
    assert_eq!(count.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_finished_key_costs_one_read() {
    let (client, link, winner) = two_clients();
    assert_eq!(ask(&winner, at_once(), Ok(1)).await, Ok(1));
    assert_eq!(ask(&client, at_once(), Ok(2)).await, Ok(1));
    assert_eq!(link.requests(), ["read"]);
}

#[tokio::test]
async fn a_failure_stands_until_a_retry_is_asked_for() {
    let client = Client::in_memory();
    let failure = Err(Error::Failed { key: "k".into(), exit_code: 1, message: "no funds".into() });
    assert_eq!(ask(&client, at_once(), Err("no funds")).await, failure);
    assert_eq!(ask(&client, at_once(), Ok(1)).await, failure);
    assert_eq!(ask(&client, at_once().retry(true), Ok(2)).await, Ok(2));
    assert_eq!(statuses(&client).await, [Status::Failed, Status::Succeeded]);
}

#[tokio::test]
async fn a_run_that_was_cut_off_is_interrupted_until_it_reports() {
    let (client, link, other) = two_clients();
    let winner = win(&client, Options::new().lease(BRIEF)).await;
    link.set(Fault::Away);
    assert!(matches!(ask(&other, Options::new(), Ok(1)).await, Err(Error::Interrupted { .. })));
    link.set(Fault::None);
    winner.finish(Ending::Exited { exit_code: 0, result: b"7".into() }).await.unwrap();
    assert_eq!(ask(&other, at_once(), Ok(1)).await, Ok(7));
}

#[tokio::test]
async fn a_late_report_does_not_replace_a_retry() {
    let (client, link, other) = two_clients();
    let winner = win(&client, Options::new().lease(BRIEF)).await;
    link.set(Fault::Away);
    assert_eq!(ask(&other, Options::new().retry(true), Ok(1)).await, Ok(1));
    link.set(Fault::None);
    let late = winner.finish(Ending::Exited { exit_code: 5, result: Vec::new() }).await;
    assert!(matches!(late, Err(Error::Lost { .. })), "{late:?}");
    assert_eq!(statuses(&other).await, [Status::Interrupted, Status::Succeeded]);
}

#[tokio::test]
async fn a_claim_whose_answer_was_lost_is_no_attempt() {
    let (client, link, _) = two_clients();
    link.set(Fault::LoseAnswer);
    assert_eq!(ask(&client, Options::new(), Ok(1)).await, Ok(1));
    assert_eq!(statuses(&client).await, [Status::Succeeded]);
}

#[tokio::test]
async fn an_operator_resolves_or_forgets_a_run_only_after_its_end() {
    let client = Client::in_memory().with_identity("operator");
    let winner = win(&client, Options::new()).await;
    assert!(matches!(client.forget_run("k").await, Err(Error::Timeout { .. })));
    drop(winner);
    client.flush().await;
    assert_eq!(statuses(&client).await, [Status::Interrupted]);
    client.resolve_run("k", 0).await.unwrap();
    assert_eq!(client.run("k").await.unwrap().attempts[0].resolved_by.as_deref(), Some("operator"));
    assert_eq!(client.once("k", at_once(), async |_| Err::<(), _>("ran again")).await, Ok(()));
    client.forget_run("k").await.unwrap();
    assert_eq!(ask(&client, at_once(), Ok(1)).await, Ok(1));
    assert!(matches!(client.forget_run("other").await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn only_a_record_with_an_expiry_goes_away() {
    let client = Client::in_memory();
    client.once("kept", at_once(), async |_| Ok::<_, Error>(())).await.unwrap();
    client.once("brief", at_once().expire(BRIEF), async |_| Ok::<_, Error>(())).await.unwrap();
    assert_eq!(ask(&client, at_once().expire(BRIEF), Ok(1)).await, Ok(1));
    while client.run("k").await.is_ok() {
        tokio::time::sleep(BRIEF / 10).await;
    }
    assert_eq!(ask(&client, at_once().expire(BRIEF), Ok(2)).await, Ok(2));
    assert_eq!(client.record(&Key::of(Kind::Run, "brief")).await, Ok(None));
    assert_eq!(Vec::from_iter(client.runs().await.unwrap().into_iter().map(|run| run.key)), ["kept", "k"]);
}

#[tokio::test]
async fn a_result_over_the_limit_is_not_passed_off_as_whole_nor_run_again() {
    let client = Client::in_memory();
    let ask = || client.once("k", at_once(), async |_| Ok::<_, Error>("x".repeat(MAX_RESULT)));
    assert_eq!(ask().await.unwrap().len(), MAX_RESULT);
    assert!(matches!(ask().await, Err(Error::TooLarge { .. })));
}

#[tokio::test]
async fn a_failure_that_is_resolved_does_not_pass_its_message_off_as_a_result() {
    let client = Client::in_memory();
    let fail = || client.once("k", at_once(), async |_| Err::<(), _>("no funds"));
    assert!(matches!(fail().await, Err(Error::Failed { .. })));
    client.resolve_run("k", 0).await.unwrap();
    assert_eq!(fail().await, Ok(()));
}

#[tokio::test]
async fn work_that_loses_its_key_is_cancelled_and_not_repeated() {
    let (client, link, other) = two_clients();
    let cut_off = client.once("k", Options::new().lease(BRIEF), async |_| {
        link.set(Fault::Away);
        std::future::pending::<Result<u32, Error>>().await
    });
    assert!(matches!(cut_off.await, Err(Error::Lost { .. })));
    assert!(matches!(ask(&other, Options::new(), Ok(1)).await, Err(Error::Interrupted { .. })));
}

#[tokio::test]
async fn a_run_whose_record_is_deleted_stays_the_only_one() {
    let (store, key) = (MemoryStore::new(), Key::of(Kind::Run, "k"));
    let ((client, _), (waiter, link)) = (connect(&store), connect(&store));
    let winner = win(&client, Options::new()).await;
    let work = async {
        link.until_asked("watch").await;
        store.remove(&key, &store.read(&key).await.unwrap().unwrap().version).await.unwrap();
        winner.finish(Ending::Exited { exit_code: 0, result: b"7".into() }).await.unwrap();
    };
    assert_eq!(tokio::join!(ask(&waiter, Options::new(), Ok(1)), work).0, Ok(7));
}

#[tokio::test]
async fn a_waiter_gets_its_answer_from_a_store_that_has_lost_renewals() {
    let (store, key) = (MemoryStore::new(), Key::of(Kind::Run, "k"));
    let ((client, gone), (waiter, link), (server, _)) = (connect(&store), connect(&store), connect(&store));
    let _winner = win(&client, Options::new().lease(BRIEF)).await;
    gone.set(Fault::Away);
    let (backup, _) = server.record(&key).await.unwrap().unwrap();
    let renewed = Record { renewal: backup.renewal + 1, ..backup.successor() };
    server.update_record(&key, |_| Some(renewed.clone())).await.unwrap();
    let restore = async {
        link.until_asked("watch").await;
        server.update_record(&key, |_| Some(backup.clone())).await.unwrap();
    };
    let (answer, ()) = tokio::join!(ask(&waiter, Options::new(), Ok(1)), restore);
    assert!(matches!(answer, Err(Error::Interrupted { .. })), "{answer:?}");
}
