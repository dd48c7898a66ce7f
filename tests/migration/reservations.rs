//! Reservations and transaction ids in exports, backups and imports.

use crate::{RunLatchdb, TestDirectory, assert_contains, run_all};

#[test]
fn export_is_rejected_while_a_reservation_is_pending() {
    let directory = TestDirectory::new();
    let server = directory.start_server("data");
    run_all(&server, &["SET stock 5", "TX.RESERVE order DEBIT stock 2"]);
    drop(server);
    let causes = ["1 pending reservation,", "latchdb tx list"];
    directory.assert_fails("export --dir data dump.rdb", &causes);

    run_all(&directory.start_server("data"), &["TX.CONFIRM order"]);
    assert_contains(
        &directory.assert_succeeds("export --dir data dump.rdb"),
        &["Warning: left out 1 finished transaction id,", "Exported 1 key"],
    );
}

#[test]
fn backup_and_data_directory_restore_reservations_and_ids() {
    let directory = TestDirectory::new();
    let server = directory.start_server("original");
    run_all(
        &server,
        &[
            "SET stock 5",
            "TX.RESERVE order TIMEOUT 3600000 DEBIT stock 2 HCREDIT sold ann 2",
            // The counter's expiry waits for the reservation.
            "TX.EXEC 5 SET seats 3 PX 1 5 TX.RESERVE booking DEBIT seats 1",
            "TX.EXEC ID payment 2 INCR payments",
            "TX.CANCEL abandoned",
        ],
    );
    let arguments = format!("backup --url redis://127.0.0.1:{} backup", server.port());
    assert_contains(&directory.assert_succeeds(&arguments), &["reservations and transaction ids"]);
    drop(server);

    let contents = "2 pending reservations and 2 finished transaction ids";
    for source in ["backup", "original"] {
        let arguments = format!("import --dir from-{source} {source}");
        assert_contains(&directory.assert_succeeds(&arguments), &[&format!("Kept {contents}.")]);
        directory.assert_fails(&arguments, &[contents, "--replace"]);
        let restored = directory.start_server(&format!("from-{source}"));
        let mut client = restored.connect();
        client.assert_reply("TX.EXEC ID payment 2 INCR payments", "[1]");
        client.assert_reply("TX.RESERVE abandoned DEBIT stock 1", "-TXCANCELLED ...");
        client.assert_reply("DEL stock", "-RESERVED ...");
        client.assert_reply("TX.PERSIST order", "1");
        client.assert_reply("TX.CONFIRM order", "1");
        client.assert_reply("MGET stock seats payments", r#"["3", "2", "1"]"#);
        client.assert_reply("HGET sold ann", "\"2\"");
    }
}
