use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, watch};

use super::*;
use crate::agent::lease_handle::LeaseStatus;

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
async fn a_connection_waits_for_a_holder_and_ends_only_when_that_is_replaced() {
    let ((status, lease), (front, front_port), (app, app_port)) = (standby(), listener(), listener());
    let mut client = TcpStream::connect(("127.0.0.1", front_port)).await.unwrap();
    let relayed = tokio::spawn(pass_on(accept(&front).await, app_port, lease, Counter::default()));
    client.write_u8(7).await.unwrap();
    status.send_modify(|status| status.holder = pod("a"));
    let mut served = accept(&app).await;
    assert_eq!(served.read_u8().await.unwrap(), 7);

    tokio::time::pause();
    for (holder, is_ended) in [(pod("a"), false), (pod("b"), true)] {
        status.send_modify(|status| status.holder = None);
        sleep(AFTERMATH / 2).await;
        status.send_modify(|status| status.holder = holder);
        assert!(!relayed.is_finished());
        sleep(AFTERMATH).await;
        assert_eq!(relayed.is_finished(), is_ended);
    }
}

#[tokio::test]
async fn a_port_that_was_taken_is_relayed_once_it_is_free_and_up_to_the_limit() {
    crate::process::raise_descriptor_limit();
    let ((_status, lease), (taken, port), refused) = (standby(), listener(), Counter::default());
    let mut relay = Relay::open(&[port], &lease, &refused);
    assert!(relay.listeners.is_empty());
    drop(taken);
    let clients = async {
        let mut waiting = Vec::new();
        while waiting.len() < MAX_CONNECTIONS {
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
