use super::*;
use crate::primitives::{Access, Error, MAX_STATE, Singleton, State, Update};

async fn value(state: &State) -> Vec<u8> {
    state.read(Access::Outsider).await.unwrap().revision(false).data
}

#[tokio::test]
async fn once_the_new_holder_has_read_the_old_one_cannot_write() {
    let (old, _, new) = two_clients();
    let (old, new) = (old.state("a").unwrap(), new.state("a").unwrap());
    old.write(Access::Holder(1), Update::set("first")).await.unwrap();
    assert_eq!(new.read(Access::Holder(2)).await.unwrap().revision(false).data, b"first");
    let late = old.write(Access::Holder(1), Update::set("late")).await;
    assert_eq!(late, Err(Error::StaleToken { name: "a".into(), token: 1, current: 2 }));
    assert_eq!(value(&new).await, b"first");
}

#[tokio::test]
async fn a_made_up_token_neither_writes_nor_shuts_the_holder_out() {
    let client = Client::in_memory();
    let (guard, state) = (client.lock("a", Options::new()).await.unwrap(), client.state("a").unwrap());
    let made_up = Access::Token(guard.token() + 1);
    state.read(made_up).await.unwrap();
    assert!(matches!(state.write(made_up, Update::set("x")).await, Err(Error::StaleToken { .. })));
    assert_eq!(guard.write_state(Update::set("own")).await, Ok(1));
}

#[tokio::test]
async fn a_refused_write_leaves_the_value_and_the_previous_one_can_be_restored() {
    let state = Client::in_memory().state("a").unwrap();
    let write = |update| state.write(Access::Outsider, update);
    assert!(matches!(write(Update::restore()).await, Err(Error::NotFound(_))));
    assert_eq!(write(Update::set("old").schema(1)).await, Ok(1));
    assert_eq!(write(Update::set(vec![255; MAX_STATE]).schema(2)).await, Ok(2));
    assert!(matches!(write(Update::set(vec![0; MAX_STATE + 1])).await, Err(Error::TooLarge { .. })));
    assert!(matches!(write(Update::set("x").if_version(1)).await, Err(Error::StaleVersion { .. })));
    assert!(value(&state).await == vec![255; MAX_STATE]);
    assert_eq!(write(Update::restore()).await, Ok(3));
    let restored = state.read(Access::Outsider).await.unwrap().revision(false);
    assert_eq!((restored.data, restored.schema), (b"old".into(), 1));
}

#[tokio::test]
async fn a_holder_writes_in_one_request_and_reads_the_last_value_when_the_store_is_away() {
    let (client, link, _) = two_clients();
    let state = client.state("a").unwrap();
    state.read(Access::Holder(1)).await.unwrap();
    link.requests();
    state.write(Access::Holder(1), Update::set("known")).await.unwrap();
    assert_eq!(link.requests(), ["swap"]);
    link.set(Fault::Away);
    let write = state.write(Access::Holder(1), Update::set("unsent")).await;
    assert_eq!(write, Err(StoreError::Unavailable("away".into()).into()));
    let snapshot = state.read(Access::Holder(1)).await.unwrap();
    assert_eq!((snapshot.revision(false).data, snapshot.stale), (b"known".into(), true));
    assert!(state.read(Access::Holder(3)).await.is_err(), "a later term got a value from before it");
}

#[tokio::test]
async fn a_singleton_saves_again_after_a_lost_answer_and_refuses_a_later_schema() {
    let (client, link, _) = two_clients();
    let acquire = |schema| Singleton::acquire(&client, "a", schema, Options::new(), async || 0_u32);
    let mut count = acquire(2).await.unwrap();
    *count = 1;
    link.set(Fault::LoseAnswer);
    count.save().await.unwrap();
    *count = 2;
    count.save().await.unwrap();
    drop(count);
    assert!(matches!(acquire(1).await, Err(Error::Invalid(why)) if why.contains("upgrade")));
    assert_eq!(*acquire(2).await.unwrap(), 2);
}

#[tokio::test]
async fn an_outsider_writes_over_a_holder_only_by_force() {
    let client = Client::in_memory();
    let (guard, state) = (client.lock("a", Options::new()).await.unwrap(), client.state("a").unwrap());
    guard.write_state(Update::set("own")).await.unwrap();
    assert!(matches!(state.write(Access::Outsider, Update::set("x")).await, Err(Error::NotHolder(_))));
    assert_eq!(state.write(Access::Force, Update::set("forced")).await, Ok(2));
    assert_eq!(guard.read_state().await.unwrap().revision(false).data, b"forced");
}
