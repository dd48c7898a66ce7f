//! Reservations through the Rust client.

use latchdb_client::{Error, Reservation, ReservationError, Result, TransactionState};

use crate::failover::connect_through_two_proxies;
use crate::lost_messages::{connect_through_proxy, count_calls};
use crate::*;

#[track_caller]
fn unwrap_rejection(result: Result<bool>) -> ReservationError {
    match result {
        Err(Error::Reservation(error)) => error,
        result => panic!("expected a reservation error, got {result:?}"),
    }
}

#[test]
fn reservation_is_listed_persisted_and_confirmed() {
    let server = start_server();
    let client = latchdb_client::blocking::Client::connect(format_url(server.port())).unwrap();
    server.connect().call("TX.EXEC 3 SET stock 5 4 HSET balances ann 9");
    let order = Reservation::new("order:1").debit("stock", 2).credit("sold", 2);
    let order = order.debit_field("balances", "ann", 4).credit_field("balances", "", 4);
    let order = order.timeout(LONG_LEASE).keep(LONG_LEASE * 3);
    assert_eq!([(); 2].map(|()| client.reserve(&order).unwrap()), [true, false]);

    let get_status = || client.get_transaction_status("order:1").unwrap().unwrap();
    let status = get_status();
    assert!(status.state == TransactionState::Pending && status.ttl.is_some());
    let entries =
        status.entries.iter().map(|entry| (entry.keyword(), entry.field.as_deref(), entry.amount));
    assert_eq!(
        Vec::from_iter(entries),
        [
            ("DEBIT", None, 2),
            ("CREDIT", None, 2),
            ("HDEBIT", Some(&b"ann"[..]), 4),
            ("HCREDIT", Some(b""), 4)
        ]
    );
    let list = |pattern, min_age| client.list_pending_reservations(pattern, min_age).unwrap();
    assert_eq!(list("order:*", Duration::ZERO), [b"order:1"]);
    assert!(list("other:*", Duration::ZERO).is_empty() && list("*", LONG_LEASE).is_empty());

    assert!(client.persist_reservation("order:1").unwrap() && get_status().ttl.is_none());
    assert!(client.confirm_reservation("order:1").unwrap());
    let status = get_status();
    assert!(status.state == TransactionState::Committed && status.entries.is_empty());
    assert!(status.ttl > Some(LONG_LEASE));
    server.connect().assert_reply("MGET stock sold", r#"["3", "2"]"#);
    assert_eq!(unwrap_rejection(client.cancel_reservation("order:1")), ReservationError::Committed);
}

#[tokio::test]
async fn each_rejection_has_its_own_error() {
    use ReservationError::{Cancelled, Expired, Insufficient, Mismatch, Unknown};
    let server = start_server();
    let client = connect_client(&server).await;
    let result = client.reserve(&Reservation::new("a").debit("stock", 1)).await;
    assert_eq!(result.as_ref().unwrap_err().code(), Some("INSUFFICIENT"));
    let expected = Insufficient("cannot debit 1 from key 'stock': 0 available".into());
    assert_eq!(unwrap_rejection(result), expected);
    assert_eq!(unwrap_rejection(client.confirm_reservation("a").await), Unknown);
    assert!(client.get_transaction_status("a").await.unwrap().is_none());

    client.reserve(&Reservation::new("a").credit("sold", 1)).await.unwrap();
    let other = Reservation::new("a").credit("sold", 2);
    assert_eq!(unwrap_rejection(client.reserve(&other).await), Mismatch);
    assert!(client.cancel_reservation("a").await.unwrap());
    assert_eq!(unwrap_rejection(client.confirm_reservation("a").await), Cancelled);

    let short = Reservation::new("b").credit("sold", 1).timeout(Duration::from_nanos(1));
    client.reserve(&short).await.unwrap();
    wait_until_async("the reservation times out", || {
        server.connect().call("TX.STATUS b").to_string().contains("expired")
    })
    .await;
    assert_eq!(unwrap_rejection(client.persist_reservation("b").await), Expired);
}

#[tokio::test]
async fn reservation_applies_once_wherever_its_replies_are_truncated() {
    let server = start_server();
    let (client, proxy) = connect_through_proxy(&server).await;
    server.connect().assert_reply("SET stock 10", "OK");
    for len in 0..":1\r\n".len() {
        let id = format!("order:{len}");
        proxy.truncate_next_reply(":1", len);
        let order = Reservation::new(&id).debit("stock", 1).credit("sold", 1);
        assert!(!client.reserve(&order).await.unwrap(), "the resent copy is a repeat");
        proxy.truncate_next_reply(":1", len);
        assert!(!client.confirm_reservation(&id).await.unwrap());
    }
    server.connect().assert_reply("MGET stock sold", r#"["6", "4"]"#);
}

#[tokio::test]
async fn delayed_copy_of_an_insufficient_reservation_reserves_nothing() {
    let server = start_server();
    let (client, [first, _second]) = connect_through_two_proxies(&server).await;
    first.delay_request_containing("TX.RESERVE");
    let result = client.reserve(&Reservation::new("order").debit("stock", 1)).await;
    assert!(matches!(unwrap_rejection(result), ReservationError::Insufficient(_)));
    server.connect().assert_reply("SET stock 1", "OK");
    let call_count = count_calls(&server, "tx.reserve");
    first.deliver_delayed_requests();
    wait_until_async("the delayed copy has run", || {
        count_calls(&server, "tx.reserve") > call_count
    })
    .await;
    server.connect().assert_reply("GET stock", "\"1\"");
}
