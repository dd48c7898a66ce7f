//! Daemonization, the pidfile, and notifying systemd or the parent process of readiness.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};

use latchdb_settings::{Settings, Supervised};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use sd_notify::NotifyState;
use tracing::warn;

/// The environment variable that marks the child process started by [`detach`].
const DETACHED_VARIABLE: &str = "LATCHDB_DETACHED";

fn is_under_systemd(settings: &Settings) -> bool {
    settings.supervised != Supervised::No && env::var_os("NOTIFY_SOCKET").is_some()
}

/// Whether this process should [`detach`] rather than serve.
pub fn must_detach(settings: &Settings) -> bool {
    settings.daemonize && !is_under_systemd(settings) && env::var_os(DETACHED_VARIABLE).is_none()
}

/// Re-executes this command in the background, and waits until that server is ready. If it exits
/// first, returns its exit status; it has already printed the cause.
pub fn detach() -> io::Result<Option<ExitStatus>> {
    let mut arguments = env::args_os();
    let mut command = Command::new(env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    let mut server = command.env(DETACHED_VARIABLE, "1").stdout(Stdio::piped()).spawn()?;
    let is_ready = server.stdout.take().expect("stdout is piped").read_exact(&mut [0]).is_ok();
    if is_ready { Ok(None) } else { server.wait().map(Some) }
}

/// Detaches from the terminal, and unblocks the parent process that waits in [`detach`].
fn detach_from_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    let dev_null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&dev_null)?;
    dup2_stderr(&dev_null)?;
    writeln!(io::stdout(), "ready")?;
    Ok(dup2_stdout(&dev_null)?)
}

pub(crate) fn notify_ready(settings: &Settings) {
    let result = if is_under_systemd(settings) {
        sd_notify::notify(&[NotifyState::Ready])
    } else if env::var_os(DETACHED_VARIABLE).is_some() {
        detach_from_terminal()
    } else if settings.supervised == Supervised::Systemd {
        Err(io::Error::other("supervised is systemd, but NOTIFY_SOCKET is not set"))
    } else {
        Ok(())
    };
    result.unwrap_or_else(|cause| warn!("cannot report that the server is ready: {cause}"));
}

/// Removes the file when dropped.
pub(crate) struct Pidfile(PathBuf);

impl Pidfile {
    /// Call it while holding the data directory's lock, so that a second server cannot overwrite
    /// the first one's file.
    pub fn write(settings: &Settings) -> Option<Self> {
        let path = settings.pidfile.clone()?;
        let result = fs::write(&path, format!("{}\n", process::id()));
        // As in Redis, this is not fatal: default configuration files name a directory that only
        // root can write.
        result.inspect_err(|cause| warn!("cannot write pidfile {path:?}: {cause}")).ok()?;
        Some(Self(path))
    }
}

impl Drop for Pidfile {
    fn drop(&mut self) {
        // Another server may have started since the data directory was unlocked.
        if fs::read_to_string(&self.0).is_ok_and(|text| text.trim().parse() == Ok(process::id())) {
            let _ = fs::remove_file(&self.0);
        }
    }
}
