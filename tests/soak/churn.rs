//! Clients that allocate server resources and disconnect without releasing them.

use std::io;

use fastrand::Rng;
use latchdb_testkit::Client;

/// The amount of data left behind is bounded, but the key and channel names keep changing.
pub fn run_session(client: &mut Client, rng: &mut Rng) -> io::Result<()> {
    let (unique_id, bucket) = (rng.u64(..), rng.u8(..100));
    let filler = "x".repeat(rng.usize(1..if bucket == 0 { 1_000_000 } else { 20_000 }));
    let commands = match rng.u8(..12) {
        0 => {
            vec![format!("SUBSCRIBE channel:{unique_id} news"), format!("PSUBSCRIBE {unique_id}*")]
        }
        1 => vec![format!("PUBLISH news {filler}"), format!("BLPOP queue:{unique_id} 0")],
        2 => {
            vec![format!("WATCH key:{unique_id} count"), "MULTI".into(), format!("SET k {filler}")]
        }
        3 => vec![
            format!("SET cache:{unique_id} {filler} PX 2000"),
            format!("GET cache:{unique_id}"),
        ],
        4 => vec![format!("EVAL \"return {unique_id}\" 0"), format!("CLIENT SETNAME n{unique_id}")],
        5 => vec![
            format!("XADD events MAXLEN 100 * f {filler}"),
            "XREAD BLOCK 0 STREAMS events $".into(),
        ],
        6 => vec!["HELLO 3".into(), "CLIENT TRACKING ON".into(), format!("GET hash:{bucket}")],
        7 => vec![
            format!("LOCK.ACQUIRE job:{unique_id} holder 300"),
            format!("LOCK.ACQUIRE job:{unique_id} waiter 300 WAIT FOREVER"),
        ],
        8 => vec![
            format!("HSET hash:{bucket} {unique_id} {filler}"),
            format!("PEXPIRE hash:{bucket} 1000 NX"),
            format!("DEL hash:{}", rng.u8(..100)),
        ],
        9 => vec!["PING".into(), "MONITOR".into()],
        10 => {
            return client
                .try_send_raw(format!("*2\r\n$4\r\nECHO\r\n$2000000\r\n{filler}").as_bytes());
        }
        _ => return Ok(()),
    };
    commands.iter().try_for_each(|command| client.try_send(command))?;
    client.try_read().map(drop)
}
