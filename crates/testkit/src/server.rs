//! A running server.

use std::path::{Path, PathBuf};

use crate::process::Process;
use crate::{Client, Exit, ServerBuilder, Signal, TestDirectory};

/// A server process. Dropping it kills the process and removes its temporary data directory.
pub struct Server {
    process: Process,
    port: u16,
    builder: ServerBuilder,
    dir: PathBuf,
    _temporary_dir: Option<TestDirectory>,
}

impl Server {
    /// Starts latchdb with its default settings. Use [`ServerBuilder`] to change them.
    #[track_caller]
    pub fn latchdb(program: impl AsRef<Path>) -> Self {
        ServerBuilder::latchdb(program).start()
    }

    #[track_caller]
    pub(crate) fn start(builder: ServerBuilder) -> Result<Self, Exit> {
        let (dir, _temporary_dir) = match &builder.dir {
            Some(dir) => (dir.clone(), None),
            None => {
                let dir = TestDirectory::new();
                (dir.path().to_owned(), Some(dir))
            }
        };
        let (process, port) = builder.spawn(&dir)?;
        Ok(Self { process, port, builder, dir, _temporary_dir })
    }

    /// Opens a new connection.
    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.port)
    }

    /// The loopback port. A restart changes it, unless [`ServerBuilder::port`] fixes it.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The server's output since its last start.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        if let Err(exit) = self.process.wait_for_log_match(|log| log.find(text)) {
            panic!("the log does not contain {text:?}; {exit}");
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.send_signal(signal);
    }

    /// Waits for the process to exit.
    #[track_caller]
    pub fn wait(&mut self) -> Exit {
        self.process.wait_for_exit()
    }

    /// Sends SIGKILL and waits for the exit. The data directory is kept.
    #[track_caller]
    pub fn kill(&mut self) -> Exit {
        self.signal(Signal::KILL);
        self.wait()
    }

    /// Sends SIGTERM and waits for the exit. The data directory is kept.
    #[track_caller]
    pub fn stop(&mut self) -> Exit {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// The configuration that the next restart uses.
    pub fn builder_mut(&mut self) -> &mut ServerBuilder {
        &mut self.builder
    }

    /// Kills the process if it is running, and starts another on the same data directory.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(exit) = self.try_restart() {
            panic!("{exit}");
        }
    }

    /// Like [`Self::restart`], but returns an error if the process exits before it is ready.
    #[track_caller]
    pub fn try_restart(&mut self) -> Result<(), Exit> {
        self.kill();
        (self.process, self.port) = self.builder.spawn(&self.dir)?;
        Ok(())
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "server {} on port {} in {}", self.pid(), self.port, self.dir.display())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("log of {self:?}:\n{}", self.log());
        }
    }
}
