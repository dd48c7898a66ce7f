//! Transcripts: scripted exchanges with a server, one step per line.
//!
//! ```text
//! # A comment.
//! === case-name
//! a> SET k "two words" => OK      connection a sends a command and expects a reply
//! a>> BLPOP q 0                   sends without reading the reply
//! a< => ["q", "x"]                reads one reply or push
//! a>? GET k => nil                repeats the command until the reply matches
//! a silent 100                    expects nothing to arrive for 100 ms
//! a close                         disconnects, and waits until the server has closed its side
//! sleep 100                       lets 100 ms pass, for example for an expiry
//! ```
//!
//! Commands use `redis-cli` quoting, and replies use [`Value`](crate::Value)'s notation.
//! In an expected reply, `...` matches anything and `$name` binds an integer for later steps.
//! `$run` is a number unique to the run. Every case runs against a fresh server.
//!
//! After `>>` with a blocking command, the next step starts only once the server has executed it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::error::Error;
use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use crate::pattern::Bindings;
use crate::wait::{MAX_POLL_INTERVAL, WAIT_TIMEOUT, poll_until};
use crate::{Client, Request, ServerBuilder};

/// Cases mostly wait, so this is independent of the number of cores.
const PARALLEL_CASES: usize = 4;

/// The commands that may block the connection until another one acts.
const BLOCKING_COMMANDS: [&str; 14] = [
    "BLMOVE",
    "BLMPOP",
    "BLPOP",
    "BRPOP",
    "BRPOPLPUSH",
    "BZMPOP",
    "BZPOPMAX",
    "BZPOPMIN",
    "LOCK.ACQUIRE",
    "LOCK.WATCH",
    "WAIT",
    "WAITAOF",
    "XREAD",
    "XREADGROUP",
];

/// A named list of steps.
#[derive(Debug)]
pub struct Case {
    file: String,
    name: String,
    steps: Vec<(usize, String)>,
}

/// The step at which a case failed.
#[derive(Debug)]
pub struct Failure {
    pub file: String,
    pub line: usize,
    pub case: String,
    pub message: String,
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}\n    {}", self.file, self.line, self.case, self.message)
    }
}

/// Parses the cases of a transcript. `file` is the name that failures report.
#[track_caller]
pub fn parse_cases(file: &str, text: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        if let Some(name) = line.strip_prefix("=== ") {
            cases.push(Case { file: file.to_owned(), name: name.to_owned(), steps: Vec::new() });
        } else if !line.trim().is_empty() && !line.starts_with('#') {
            let Some(case) = cases.last_mut() else {
                panic!("{file}:{number}: step before the first `=== case-name` line")
            };
            case.steps.push((number, line.to_owned()));
        }
    }
    cases
}

/// Loads the cases of the `.txt` files directly in `dir`.
#[track_caller]
pub fn load_cases(dir: impl AsRef<Path>) -> Vec<Case> {
    let mut cases = Vec::new();
    for entry in std::fs::read_dir(dir).expect("listing transcripts") {
        let path = entry.expect("listing transcripts").path();
        if path.extension().is_some_and(|extension| extension == "txt") {
            let text = std::fs::read_to_string(&path).expect("reading a transcript");
            cases.extend(parse_cases(&path.to_string_lossy(), &text));
        }
    }
    cases
}

/// Runs every case, and returns the failures sorted by file and line.
pub fn run_cases(builder: &ServerBuilder, cases: &[Case]) -> Vec<Failure> {
    run_cases_with(cases, |case| case.run_on_new_server(builder))
}

/// Like [`run_cases`], but `run` provides each case's server and calls [`Case::run_on_port`].
pub fn run_cases_with(
    cases: &[Case],
    run: impl Fn(&Case) -> Option<Failure> + Sync,
) -> Vec<Failure> {
    let (pending, failures) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next_case = || pending.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..PARALLEL_CASES {
            scope.spawn(|| {
                for failure in std::iter::from_fn(next_case).filter_map(&run) {
                    failures.lock().unwrap().push(failure);
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort_by_key(|failure| (failure.file.clone(), failure.line));
    failures
}

/// Runs every case, and panics with all the failures if there are any.
#[track_caller]
pub fn assert_cases_pass(builder: &ServerBuilder, cases: &[Case]) {
    assert_no_failures(&run_cases(builder, cases), cases);
}

#[track_caller]
pub fn assert_no_failures(failures: &[Failure], cases: &[Case]) {
    let failures: Vec<_> = failures.iter().map(Failure::to_string).collect();
    let (failure_count, report) = (failures.len(), failures.join("\n"));
    assert!(failure_count == 0, "{failure_count} of {} cases failed:\n{report}", cases.len());
}

impl Case {
    /// Whether the name of the case or of its file contains `text`.
    pub fn matches_name(&self, text: &str) -> bool {
        self.file.contains(text) || self.name.contains(text)
    }

    /// Whether any step, converted to upper case, contains `text`.
    pub fn contains_text(&self, text: &str) -> bool {
        self.steps.iter().any(|(_, step)| step.to_uppercase().contains(text))
    }

    fn run_on_new_server(&self, builder: &ServerBuilder) -> Option<Failure> {
        let mut server = builder.start();
        let mut failure = self.run_on_port(server.port())?;
        if !server.is_running() {
            failure.message = format!("{}\n    {}", failure.message, server.wait());
        }
        Some(failure)
    }

    /// Runs the case against an empty server that listens on `port`.
    pub fn run_on_port(&self, port: u16) -> Option<Failure> {
        let mut runner = CaseRunner::new(port);
        self.steps.iter().find_map(|(line, step)| {
            let message = format!("{step}\n    {}", runner.run_step(step).err()?);
            Some(Failure { file: self.file.clone(), line: *line, case: self.name.clone(), message })
        })
    }
}

type StepResult = Result<(), Box<dyn Error>>;

/// The connections and bound names of a running case.
struct CaseRunner {
    port: u16,
    clients: HashMap<String, Client>,
    bindings: Bindings,
}

impl CaseRunner {
    fn new(port: u16) -> Self {
        let mut bindings = Bindings::default();
        bindings.bind("run", &UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().to_string());
        Self { port, clients: HashMap::new(), bindings }
    }

    fn run_step(&mut self, line: &str) -> StepResult {
        let (action, expected) = line.split_once(" => ").unzip();
        let action = self.bindings.substitute(action.unwrap_or(line).trim());
        let (head, rest) = action.split_once(' ').unwrap_or((&action, ""));
        let name = head.trim_end_matches(['<', '>', '?']);
        match (&head[name.len()..], expected) {
            (">", Some(expected)) => {
                self.get_or_connect(name)?.try_send(rest)?;
                self.expect_reply(name, expected)?;
            }
            (">?", Some(expected)) => self.poll_command(name, rest, expected)?,
            ("<", Some(expected)) => self.expect_reply(name, expected)?,
            (">>", None) => self.send_without_reading(name, rest)?,
            ("", None) if name == "sleep" => thread::sleep(Duration::from_millis(rest.parse()?)),
            ("", None) if rest == "close" => self.close_connection(name)?,
            ("", None) if let Some(duration_ms) = rest.strip_prefix("silent ") => {
                let client = self.get_or_connect(name)?;
                if !client.is_silent(duration_ms.parse()?) {
                    return Err(format!("actual: {}", client.try_read()?).into());
                }
            }
            _ => return Err("invalid step: exactly `>`, `>?` and `<` take `=> reply`".into()),
        }
        Ok(())
    }

    fn expect_reply(&mut self, name: &str, expected: &str) -> StepResult {
        let reply = self.get_or_connect(name)?.try_read()?.to_string();
        if self.bindings.matches(expected, &reply) {
            return Ok(());
        }
        Err(format!("actual: {reply}").into())
    }

    fn poll_command(&mut self, name: &str, command: &str, expected: &str) -> StepResult {
        let mut last_reply = String::new();
        let result = poll_until(MAX_POLL_INTERVAL, || {
            match self.get_or_connect(name).and_then(|client| client.try_call(command)) {
                Ok(reply) => last_reply = reply.to_string(),
                Err(error) => return Some(Err(error.into())),
            }
            self.bindings.matches(expected, &last_reply).then_some(Ok(()))
        });
        result.ok_or_else(|| format!("timed out after {WAIT_TIMEOUT:?}; actual: {last_reply}"))?
    }

    fn send_without_reading(&mut self, name: &str, command: &str) -> io::Result<()> {
        let client = self.get_or_connect(name)?;
        let command_name = command.split(' ').next().unwrap_or_default().to_uppercase();
        if !BLOCKING_COMMANDS.contains(&command_name.as_str()) {
            return client.try_send(command);
        }
        // A server executes all the requests of one read before it writes their replies. The reply
        // to a `PING` in the same write therefore shows that the command has been executed.
        client.try_send_raw(&Request::encode_pipeline(&["PING", command].map(Request::parse)))?;
        client.try_read().map(drop)
    }

    /// Half-closes the connection, and discards replies until the server closes its side.
    fn close_connection(&mut self, name: &str) -> StepResult {
        let mut client =
            self.clients.remove(name).ok_or(format!("connection {name} is not open"))?;
        // This fails if the server has already reset the connection.
        _ = client.stream().shutdown(Shutdown::Write);
        loop {
            match client.try_read() {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error.into()),
                Err(_) => return Ok(()),
            }
        }
    }

    fn get_or_connect(&mut self, name: &str) -> io::Result<&mut Client> {
        Ok(match self.clients.entry(name.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Client::try_connect(self.port)?),
        })
    }
}
