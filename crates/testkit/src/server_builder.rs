//! The command line and environment of a server process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Process;
use crate::{Exit, Server};

#[derive(Clone, Copy, PartialEq)]
enum Product {
    Latchdb,
    Redis,
}

/// Configures a server. By default it gets a free loopback port and a temporary data directory.
#[derive(Clone)]
pub struct ServerBuilder {
    product: Product,
    program: PathBuf,
    wrapper: Vec<OsString>,
    arguments: Vec<OsString>,
    settings: BTreeMap<String, String>,
    environment: Vec<(OsString, OsString)>,
    port: Option<u16>,
    pub(crate) dir: Option<PathBuf>,
}

impl ServerBuilder {
    /// `latchdb serve`. Tests pass `env!("CARGO_BIN_EXE_latchdb")`.
    pub fn latchdb(program: impl AsRef<Path>) -> Self {
        Self {
            product: Product::Latchdb,
            program: program.as_ref().to_owned(),
            wrapper: Vec::new(),
            arguments: Vec::new(),
            settings: BTreeMap::new(),
            environment: Vec::new(),
            port: None,
            dir: None,
        }
    }

    pub(crate) fn redis(program: &Path) -> Self {
        let mut builder = Self { product: Product::Redis, ..Self::latchdb(program) };
        builder.set("bind", Ipv4Addr::LOCALHOST).set("save", "");
        builder
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Replaces the executable, for an upgrade or a downgrade.
    pub fn set_program(&mut self, program: impl AsRef<Path>) -> &mut Self {
        self.program = program.as_ref().to_owned();
        self
    }

    /// Passes `--name value`, replacing any earlier value.
    pub fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(format!("--{name}"), value.to_string());
        self
    }

    /// Passes `arguments` verbatim, before the settings.
    pub fn args(&mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Runs the server through a command that ends by `exec`ing it, such as `taskset -c 0`.
    pub fn wrapper(&mut self, command: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.wrapper = command.into_iter().map(|argument| argument.as_ref().to_owned()).collect();
        self
    }

    /// Listens on `port`, after restarts too.
    pub fn port(&mut self, port: u16) -> &mut Self {
        self.port = Some(port);
        self
    }

    /// Uses `dir` as the data directory, which is not removed afterwards.
    pub fn dir(&mut self, dir: impl AsRef<Path>) -> &mut Self {
        self.dir = Some(dir.as_ref().to_owned());
        self
    }

    /// Starts the server and waits until it accepts connections.
    #[track_caller]
    pub fn start(&self) -> Server {
        match self.try_start() {
            Ok(server) => server,
            Err(exit) => panic!("{exit}"),
        }
    }

    /// Like [`Self::start`], but returns an error if the process exits before it is ready.
    #[track_caller]
    pub fn try_start(&self) -> Result<Server, Exit> {
        Server::start(self.clone())
    }

    /// Returns the process and its port once it accepts connections.
    #[track_caller]
    pub(crate) fn spawn(&self, dir: &Path) -> Result<(Process, u16), Exit> {
        if self.product == Product::Latchdb {
            let mut process = Process::spawn(self.build_command(self.port.unwrap_or(0), dir));
            return process.wait_for_log_match(parse_listening_port).map(|port| (process, port));
        }
        // Redis cannot choose a port itself, and another process may bind the chosen one first.
        let mut attempts_left = if self.port.is_some() { 0 } else { 10 };
        loop {
            let port = self.port.unwrap_or_else(find_free_port);
            let mut process = Process::spawn(self.build_command(port, dir));
            match process.wait_for_log_match(|log| log.find("Ready to accept connections")) {
                Err(exit) if attempts_left > 0 && exit.log.contains("already in use") => {
                    attempts_left -= 1;
                }
                result => return result.map(|_| (process, port)),
            }
        }
    }

    fn build_command(&self, port: u16, dir: &Path) -> Command {
        let program = self.program.as_os_str();
        let mut argv = self.wrapper.iter().map(OsString::as_os_str).chain([program]);
        let mut command = Command::new(argv.next().unwrap_or(program));
        command.args(argv).args((self.product == Product::Latchdb).then_some("serve"));
        command.args(&self.arguments).args(["--port", &port.to_string(), "--dir"]).arg(dir);
        for (flag, value) in &self.settings {
            match self.product {
                // A value may begin with a hyphen.
                Product::Latchdb => command.arg(format!("{flag}={value}")),
                Product::Redis => command.args([flag, value]),
            };
        }
        command.envs(self.environment.iter().cloned());
        command
    }
}

fn parse_listening_port(log: &str) -> Option<u16> {
    let (_, rest) = log.split_once("ready to accept connections on ")?;
    if rest.starts_with("unix://") {
        return Some(0);
    }
    rest.lines().next()?.rsplit_once(':')?.1.parse().ok()
}

/// Returns a loopback port that is free at the time of the call. It is not reserved.
pub fn find_free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).expect("finding a free port").port()
}
