use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};

use super::connection::{AFTERMATH, CONNECT_PAUSE, CONNECT_WAIT, pass_on};
use super::*;
use crate::lease::Member;
use crate::listen;

const HANDOFF: Duration = Duration::from_secs(90);

fn standby() -> (watch::Sender<LeaseStatus>, LeaseHandle) {
    let status = watch::Sender::new(LeaseStatus::default());
    let lease = LeaseHandle { status: status.subscribe(), commands: mpsc::unbounded_channel().0 };
    (status, lease)
}

fn pod(uid: &str) -> Option<Member> {
    Some(Member { uid: uid.into(), address: Some(([127, 0, 0, 1], 9747).into()), ..Member::default() })
}

fn listener() -> (TcpListener, u16) {
    let listener = listen::everywhere(0).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[tokio::test]
async fn a_connection_waits_for_a_ready_app_and_ends_only_when_that_is_replaced() {
    let ((status, lease), (front, front_port), (app, app_port)) = (standby(), listener(), listener());
    let mut client = TcpStream::connect(("127.0.0.1", front_port)).await.unwrap();
    let relayed = tokio::spawn(pass_on(accept(&front).await, app_port, lease, HANDOFF, Counter::default()));
    client.write_u8(7).await.unwrap();
    status.send_modify(|status| status.holder = pod("a"));
    assert!(
        timeout(CONNECT_PAUSE * 5, accept(&app)).await.is_err(),
        "it was relayed to an app that is not ready"
    );
    status.send_modify(|status| status.peers.holder_is_ready = true);
    let mut served = accept(&app).await;
    assert_eq!(served.read_u8().await.unwrap(), 7);

    tokio::time::pause();
    for (holder, is_ended) in [(pod("a"), false), (pod("b"), true)] {
        status.send_modify(|status| status.holder = None);
        sleep(AFTERMATH / 2).await;
        status.send_modify(|status| status.holder = holder);
        assert!(!relayed.is_finished());
        sleep(AFTERMATH * 2).await;
        assert_eq!(relayed.is_finished(), is_ended);
    }
}

#[tokio::test]
async fn a_port_that_was_taken_is_relayed_once_it_is_free_and_up_to_the_limit() {
    const LIMIT: usize = 50;
    let ((_status, lease), (taken, port), refused) = (standby(), listener(), Counter::default());
    let mut relay = Relay::open(Listeners::new(&[port]), &lease, HANDOFF, &refused);
    assert!(relay.listeners.bound.is_empty());
    relay.limit = LIMIT;
    drop(taken);
    let clients = async {
        let mut waiting = Vec::new();
        while waiting.len() < LIMIT {
            match TcpStream::connect(("127.0.0.1", port)).await {
                Ok(client) => waiting.push(client),
                Err(_) => sleep(CONNECT_PAUSE).await,
            }
        }
        let one_more = async { TcpStream::connect(("127.0.0.1", port)).await?.read_u8().await };
        (one_more.await.unwrap_err().kind(), refused.get())
    };
    tokio::select! {
        outcome = timeout(CONNECT_WAIT * 3, clients) => assert_eq!(outcome, Ok((io::ErrorKind::ConnectionReset, 1))),
        never = relay.serve() => never,
    }
}

#[tokio::test]
async fn a_connection_is_held_for_as_long_as_a_handoff_may_take_unless_nobody_can_come() {
    for (is_closed, held) in [(false, HANDOFF + CONNECT_WAIT), (true, CONNECT_WAIT)] {
        let ((status, lease), (front, port), refused) = (standby(), listener(), Counter::default());
        status.send_modify(|status| status.peers.is_closed = is_closed);
        let _client = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let accepted = accept(&front).await;
        tokio::time::pause();
        let began = Instant::now();
        pass_on(accepted, port, lease, HANDOFF, refused.clone()).await;
        assert_eq!((began.elapsed().as_secs(), refused.get()), (held.as_secs(), 1));
        tokio::time::resume();
    }
}
