//! `BACKUP`: streams a new snapshot to a client. The client pulls each chunk, so the only state
//! on the server is an open file.

use std::io::Read;

use super::prelude::*;
use crate::client::Backup;

/// Bounds how long one read blocks the other clients.
const CHUNK_BYTES: u64 = 256 << 10;

pub fn commands() -> Vec<CommandSpec> {
    let subcommands = [
        CommandSpec::new("BACKUP BEGIN", 2, begin)
            .summary("Starts a snapshot for this connection to read."),
        CommandSpec::new("BACKUP READ", 2, read).summary(
            "Returns the snapshot's size and its next chunk, or nil while it is being taken.",
        ),
    ];
    vec![
        CommandSpec::container("BACKUP")
            .summary("Copies all the data and locks to a client, as latchdb backup does.")
            .subcommands(subcommands.map(|spec| spec.flags(ADMIN | NOSCRIPT | NO_MULTI | NO_UNDO))),
    ]
}

fn begin(cx: &mut Context, _: &mut Args) -> Result {
    cx.host.save_in_background();
    cx.session.backup = Some(Box::new(Backup::AwaitingSnapshot));
    cx.reply.ok();
    Ok(())
}

/// The session's backup state is dropped after the last chunk or an error.
fn read(cx: &mut Context, _: &mut Args) -> Result {
    let mut backup = cx.session.backup.take().ok_or(Error::new("ERR BACKUP READ without BEGIN"))?;
    // `is_saving` stays true until a snapshot that started after `BEGIN` has finished.
    if matches!(*backup, Backup::AwaitingSnapshot) && !cx.host.is_saving() {
        let (file, size) = cx.host.open_snapshot().map_err(|cause| format!("ERR {cause}"))?;
        *backup = Backup::Reading { file, size, sent_bytes: 0 };
    }
    if let Backup::Reading { file, size, sent_bytes } = &mut *backup {
        let mut chunk = vec![0; CHUNK_BYTES.min(*size - *sent_bytes) as usize];
        file.read_exact(&mut chunk).map_err(|cause| format!("ERR {cause}"))?;
        *sent_bytes += chunk.len() as u64;
        cx.reply.array(2);
        cx.reply.integer(*size as i64);
        cx.reply.bulk(chunk);
        if sent_bytes == size {
            return Ok(());
        }
    } else {
        cx.reply.nil();
    }
    cx.session.backup = Some(backup);
    Ok(())
}
