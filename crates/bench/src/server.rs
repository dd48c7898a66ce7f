//! A server process under test.

use std::path::Path;
use std::time::{Duration, Instant};

use latchdb_testkit::{Client, Server, ServerBuilder, Signal, Value};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::generator::{Generator, Load, StopCondition};
use crate::job::Job;
use crate::measurement::Measurement;
use crate::socket::Address;
use crate::system;
use crate::workloads::Log;

const PRELOAD: Load = Load { connections: 50, depth: 32 };

/// A server process with an empty data directory.
pub struct ServerProcess {
    server: Server,
    /// The address that the generator connects to.
    pub address: Address,
    _dir: TempDir,
}

impl ServerProcess {
    pub fn start(builder: &ServerBuilder, log: Log, parent_dir: &Path) -> Result<Self> {
        let dir = TempDir::with_prefix_in("latchdb-bench-", parent_dir)?;
        let mut builder = builder.clone();
        match log {
            Log::Off => builder.set("appendonly", "no"),
            Log::Durable => builder.set("appendonly", "yes").set("appendfsync", "always"),
        };
        let server = builder.set("save", "").dir(&dir).try_start()?;
        Ok(Self { address: server.port().into(), server, _dir: dir })
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// Measures the growth of resident memory from running `job` once for every id.
    pub fn measure_memory(self, job: &Job, load: Load) -> Result<Measurement> {
        let read_resident_bytes = || {
            // Waits for start-up to finish, and for a rehashing table to free its old allocation.
            std::thread::sleep(Duration::from_secs(1));
            system::get_resident_bytes(self.pid())
                .ok_or_else(|| Error::Unsupported("this system has no /proc".to_owned()))
        };
        let initial_bytes = read_resident_bytes()?;
        Generator::connect(self.port(), job, load)?.run(StopCondition::EveryId)?;
        let growth = read_resident_bytes()?.saturating_sub(initial_bytes);
        Ok(Measurement::Memory { bytes_per_key: growth as f64 / f64::from(job.ids) })
    }

    /// Runs the job's setup and preload, and connects its generator.
    pub fn prepare(&self, job: &Job, load: Load) -> Result<Generator> {
        job.setup.iter().try_for_each(|command| self.call(command).map(drop))?;
        if let Some(preload) = &job.preload {
            self.preload(preload)?;
        }
        Generator::connect(self.address.clone(), job, load)
    }

    /// Runs `job` once for every id.
    pub fn preload(&self, job: &Job) -> Result<()> {
        self.prepare(job, PRELOAD)?.run(StopCondition::EveryId).map(drop)
    }

    /// Executes one command. An error reply is an `Err`.
    pub fn call(&self, command: &[impl AsRef<str>]) -> Result<Value> {
        let argv: Vec<&str> = command.iter().map(AsRef::as_ref).collect();
        let mut request = Vec::new();
        latchdb_resp::write_request(&mut request, &argv);
        let mut client = Client::try_connect(self.port())?;
        client.set_timeout(Duration::from_secs(120));
        client.try_send_raw(&request)?;
        match client.try_read()? {
            reply if reply.is_error() => Err(Error::from_unexpected_replies(argv[0], &[reply])),
            reply => Ok(reply),
        }
    }

    /// Kills the server and restarts it. Returns the time from the start until it is ready.
    pub fn restart(&mut self) -> Result<Duration> {
        self.server.kill();
        let start = Instant::now();
        self.server.try_restart()?;
        Ok(start.elapsed())
    }

    /// Signals the server and any child that is rewriting its log.
    pub fn signal_all(&mut self, signal: Signal) {
        let pid = self.pid();
        let signal_children = || {
            for child in
                system::list_children(pid).into_iter().filter_map(|id| Pid::from_raw(id as i32))
            {
                let _ = kill_process(child, signal);
            }
        };
        if !self.server.is_running() {
            return;
        }
        // A stopped server cannot reap a child, so the child's pid cannot be reused.
        self.server.signal(Signal::STOP);
        signal_children();
        self.server.signal(signal);
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
    }
}
