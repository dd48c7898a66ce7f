//! A builder for declaring the rows of the sweep.
//!
//! A unit is written `COMMAND => reply; COMMAND => reply`, in the notation of [`crate::template`].
//! In addition, `{value}` is 16 bytes, and `[10 x{i}]` is the ten arguments `x100` to `x109`.

use super::drivers::ConnectDriver;
use crate::generator::Load;
use crate::job::Job;
use crate::workloads::{JobFor, Log, Product};

/// The loads of the headline rows: for a transaction or a script, and for a single command.
pub const PIPELINED: [usize; 2] = [50, 16];
const PIPELINED_SINGLE_COMMAND: [usize; 2] = [50, 32];

/// Rows that share their servers and data. Each row must leave the data valid for the next ones.
pub struct Section {
    pub name: &'static str,
    pub log: Log,
    pub is_encrypted: bool,
    pub settings: Vec<(&'static str, String)>,
    /// Each of these runs once for every id, before the first row.
    pub data: Vec<Job>,
    pub rows: Vec<Row>,
    ids: u32,
    load: [usize; 2],
}

pub struct Row {
    /// `section/row`
    pub name: String,
    pub load: Load,
    pub workload: Workload,
}

pub enum Workload {
    Job(Job),
    /// A job that depends on the product.
    JobFor(JobFor),
    /// A description of one unit, and a driver that replaces the generator.
    Driver(&'static str, ConnectDriver),
    /// A restart after this command. A unit is a key.
    Restart(&'static str),
}

impl Row {
    pub fn describe(&self) -> String {
        let format_commands = |job: &Job| {
            let rounds = job.rounds.iter().map(|round| round.commands.join("; "));
            rounds.collect::<Vec<_>>().join(", then ")
        };
        match &self.workload {
            Workload::Job(job) => format_commands(job),
            Workload::JobFor(job) => format_commands(&job(Product::Latchdb)),
            Workload::Driver(unit, _) => (*unit).to_owned(),
            Workload::Restart(command) => format!("a key loaded, after {command} and a kill"),
        }
    }
}

impl Section {
    pub fn new(name: &'static str) -> Self {
        let (settings, data, rows) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            name,
            log: Log::Off,
            is_encrypted: false,
            settings,
            data,
            rows,
            ids: 1,
            load: PIPELINED,
        }
    }

    pub fn with_durable_log(self) -> Self {
        Self { log: Log::Durable, ..self }
    }

    pub fn with_tls(self) -> Self {
        Self { is_encrypted: true, ..self }
    }

    pub fn set(mut self, setting: &'static str, value: impl ToString) -> Self {
        self.settings.push((setting, value.to_string()));
        self
    }

    /// Sets the number of distinct values of `{id}` for the following rows.
    pub fn with_ids(self, ids: u32) -> Self {
        Self { ids, ..self }
    }

    /// Sets the connection count and the pipeline depth for the following rows.
    pub fn with_load(self, load: [usize; 2]) -> Self {
        Self { load, ..self }
    }

    pub fn data(mut self, unit: &str) -> Self {
        self.data.push(self.parse_job(unit));
        self
    }

    pub fn row(self, name: &str, unit: &str) -> Self {
        let (job, load) = (self.parse_job(unit), self.load);
        let is_single_command = load == PIPELINED && job.rounds[0].commands.len() == 1;
        self.with_load(if is_single_command { PIPELINED_SINGLE_COMMAND } else { load })
            .workload(name, Workload::Job(job))
            .with_load(load)
    }

    /// Adds two rows: `unit` as a transaction, and as a script.
    pub fn multi_and_script(self, unit: &str) -> Self {
        let job = self.parse_job(unit);
        self.workload("multi", Workload::Job(job.clone().in_transaction()))
            .workload("script", Workload::Job(job.in_script()))
    }

    pub fn script(self, name: &str, script: &str, arguments: &str, reply: &str) -> Self {
        let job = Job::with_ids(self.ids).eval(
            script,
            &expand_notation(arguments),
            &expand_notation(reply),
        );
        self.workload(name, Workload::Job(job))
    }

    pub fn workload(mut self, name: &str, workload: Workload) -> Self {
        let load = Load { connections: self.load[0], depth: self.load[1] };
        self.rows.push(Row { name: format!("{}/{name}", self.name), load, workload });
        self
    }

    fn parse_job(&self, unit: &str) -> Job {
        expand_notation(unit).split(';').fold(Job::with_ids(self.ids), |job, exchange| {
            let (command, reply) = exchange.split_once(" => ").expect("a command has a reply");
            job.send(command.trim(), reply)
        })
    }
}

pub fn expand_notation(text: &str) -> String {
    let Some((before, rest)) = text.split_once('[') else {
        return text.replace("{value}", "a-sixteen-b-text");
    };
    let (inside, after) = rest.split_once(']').expect("a repetition is closed");
    let (count, item) = inside.split_once(' ').expect("a repetition has a count and an item");
    let numbers = (100..).take(count.parse().expect("a count is a number"));
    let items: Vec<_> = numbers.map(|i: u32| item.replace("{i}", &i.to_string())).collect();
    expand_notation(&format!("{before}{}{after}", items.join(" ")))
}
