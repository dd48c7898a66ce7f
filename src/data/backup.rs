//! `latchdb backup`.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use indicatif::HumanBytes;
use latchdb_client::redis;
use latchdb_migrate::{BackupWriter, quote_path};

use super::Error;
use super::progress::{create_byte_bar, create_spinner};
use crate::connect;

/// The interval between checks of whether the server's snapshot is ready.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(after_help = "Example:
  latchdb backup --url redis://db1:6379 monday.backup
  latchdb import --dir /var/lib/latchdb --replace monday.backup")]
pub struct Flags {
    /// The file to write. An existing file is replaced once the new one is complete and verified
    target: PathBuf,
    #[command(flatten)]
    server: connect::Options,
}

pub fn run(flags: &Flags) -> Result<String, Error> {
    let mut writer = BackupWriter::create(&flags.target)?;
    let mut server = flags.server.connect()?;
    server.query::<()>(redis::cmd("BACKUP").arg("BEGIN"))?;
    let mut read_chunk =
        || server.query::<Option<(u64, Vec<u8>)>>(redis::cmd("BACKUP").arg("READ"));

    let spinner = create_spinner("Taking a snapshot");
    let (total_bytes, mut chunk) = loop {
        match read_chunk()? {
            Some(first) => break first,
            None => thread::sleep(POLL_INTERVAL),
        }
        spinner.tick();
    };
    drop(spinner);
    let (progress, mut received_bytes) = (create_byte_bar("Copying", Some(total_bytes)), 0);
    loop {
        writer.write_chunk(&chunk)?;
        received_bytes += chunk.len() as u64;
        progress.set_position(received_bytes);
        if received_bytes >= total_bytes {
            break;
        }
        let next = read_chunk()?.filter(|(_, chunk)| !chunk.is_empty());
        chunk = next.ok_or(Error::IncompleteSnapshot)?.1;
    }
    writer.commit()?;
    Ok(format!(
        "Saved a backup of {} from {}, with any locks, reservations and transaction ids. To restore it, run: latchdb import --dir DIR {}",
        HumanBytes(total_bytes),
        server.address(),
        quote_path(&flags.target),
    ))
}
