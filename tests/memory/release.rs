//! Freed memory is returned to the operating system, even if the server then stays idle.

use latchdb_testkit::{Client, wait_until};

use crate::{MB, get_info_field, start_server, write_keys};

fn wait_for_release(client: &mut Client, bytes_at_start: usize) {
    wait_until("resident memory to shrink", || {
        // Frequent requests would make the allocator release its pages by itself.
        std::thread::sleep(std::time::Duration::from_millis(500));
        get_info_field(client, "used_memory_rss") < bytes_at_start + 32 * MB
    });
}

#[test]
fn flushed_and_deleted_values_do_not_stay_resident() {
    let server = start_server(0, "noeviction");
    let mut client = server.connect();
    client.assert_reply("CONFIG SET auto-aof-rewrite-percentage 0", "OK");
    let at_start = get_info_field(&mut client, "used_memory_rss");
    write_keys(&mut client, 40_000, 4000);
    assert!(get_info_field(&mut client, "used_memory_rss") > at_start + 150 * MB);
    client.assert_reply("FLUSHALL", "OK");
    wait_for_release(&mut client, at_start);

    write_keys(&mut client, 150, MB);
    let names = Vec::from_iter((0..150).map(|n| n.to_string()));
    client.assert_reply(&format!("DEL {}", names.join(" ")), "150");
    wait_for_release(&mut client, at_start);
}
