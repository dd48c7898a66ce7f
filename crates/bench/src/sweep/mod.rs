//! The sweep: short samples of everything that the headline rows do not cover.

mod drivers;
#[rustfmt::skip]
mod rows;
mod section;
mod table;
#[cfg(test)]
mod tests;

use std::io;

use latchdb_testkit::{Certificates, ServerBuilder, Signal, Value};

use crate::benchmark::{Benchmark, Role, RowResults};
use crate::error::{Error, Result};
use crate::generator::Driver;
use crate::measurement::Measurement;
use crate::report::ResultsView;
use crate::server::ServerProcess;
use crate::socket::Address;
use crate::system::{self, run_on_server_core};
use crate::target::Target;
use crate::workloads::Product;
use section::{Row, Section, Workload};
use table::Table;

/// Selects the rows whose full names contain any of `filters`, or all rows if it is empty.
pub fn select_sections(filters: &[String]) -> io::Result<Vec<Section>> {
    let mut sections = rows::build_sections();
    let is_match = |row: &Row, filter: &String| row.name.contains(filter);
    let all_rows = || sections.iter().flat_map(|section| &section.rows);
    let is_unmatched = |filter: &&_| !all_rows().any(|row| is_match(row, filter));
    if let Some(filter) = filters.iter().find(is_unmatched) {
        return Err(io::Error::other(format!("no row's name contains {filter:?}; try --list")));
    }
    for section in &mut sections {
        section
            .rows
            .retain(|row| filters.is_empty() || filters.iter().any(|filter| is_match(row, filter)));
    }
    Ok(sections)
}

pub fn print_rows(sections: &[Section]) {
    for row in sections.iter().flat_map(|section| &section.rows) {
        println!("{:32} {:7} {:.160}", row.name, row.load.to_string(), row.describe());
    }
}

/// Runs `sections` and prints the table. Returns whether every server succeeded.
pub fn run(benchmark: &Benchmark, sections: &[Section]) -> bool {
    system::raise_descriptor_limit();
    println!("\n{}", Table::HEADER);
    let (mut table, mut is_success) = (Table::default(), true);
    for section in sections {
        let mut section_servers = SectionServers { benchmark, section, idle_servers: Vec::new() };
        for row in &section.rows {
            let results = section_servers.measure_row(row);
            println!("{}", table.add_row(row, &ResultsView(&results)));
            is_success &= ResultsView(&results).report_failures(&row.name);
        }
    }
    print!("\n{}", table.format_summary());
    is_success
}

/// The servers of a section. They are reused from row to row, unless one fails.
struct SectionServers<'a> {
    benchmark: &'a Benchmark,
    section: &'a Section,
    /// Suspended servers that hold the section's data.
    idle_servers: Vec<(Role, ServerProcess)>,
}

impl SectionServers<'_> {
    fn measure_row(&mut self, row: &Row) -> RowResults {
        let benchmark = self.benchmark;
        let servers = benchmark.servers.iter();
        if let Workload::Restart(command) = row.workload {
            let roles = servers.map(|(product, builder)| (Role::from(*product), builder));
            return roles
                .map(|(role, builder)| (role, self.measure_restart(role, builder, command)))
                .collect();
        }
        let targets = servers
            .map(|(product, builder)| {
                ((*product).into(), self.prepare_target(row, *product, builder))
            })
            .collect();
        benchmark.run_samples(targets, |role, server| self.idle_servers.push((role, server)))
    }

    /// Resumes an idle server, or starts one and loads the section's data.
    fn get_or_start_server(
        &mut self,
        role: Role,
        builder: &ServerBuilder,
    ) -> Result<ServerProcess> {
        if let Some((_, mut server)) =
            self.idle_servers.extract_if(.., |(idle_role, _)| *idle_role == role).next()
        {
            server.signal_all(Signal::CONT);
            return Ok(server);
        }
        let Section { name, log, is_encrypted, settings, data, .. } = self.section;
        let mut builder = builder.clone();
        settings.iter().for_each(|(name, value)| _ = builder.set(name, value));
        let certificates = is_encrypted.then(Certificates::generate);
        let tls_address = certificates
            .as_ref()
            .map(|certificates| Address::add_tls_port(&mut builder, certificates));
        let mut server = self.benchmark.start_server(name, &builder, *log)?;
        server.address = tls_address.unwrap_or(Ok(server.address.clone()))?;
        data.iter().try_for_each(|job| server.preload(job))?;
        Ok(server)
    }

    fn prepare_target(
        &mut self,
        row: &Row,
        product: Product,
        builder: &ServerBuilder,
    ) -> Result<Target> {
        let server = self.get_or_start_server(product.into(), builder)?;
        let driver: Box<dyn Driver> = match &row.workload {
            Workload::Job(job) => Box::new(server.prepare(job, row.load)?),
            Workload::JobFor(job) => Box::new(server.prepare(&job(product), row.load)?),
            Workload::Driver(_, connect) => {
                let (port, program) = (server.port(), builder.program());
                connect(drivers::Endpoint { product, program, port, load: row.load })?
            }
            Workload::Restart(_) => unreachable!("a restart row has no driver"),
        };
        self.benchmark.warm_up(Target::for_server(driver, server))
    }

    /// Executes `command`, restarts the server, and measures the keys loaded per second.
    fn measure_restart(
        &mut self,
        role: Role,
        builder: &ServerBuilder,
        command: &str,
    ) -> Result<Measurement> {
        let mut server = self.get_or_start_server(role, builder)?;
        let expected = server.call(&["DBSIZE"])?;
        server.call(&[command])?;
        let elapsed = run_on_server_core(self.benchmark.cores, || server.restart())?;
        let cpu = system::get_cpu_time(server.pid());
        match server.call(&["DBSIZE"])? {
            Value::Integer(keys) if Value::Integer(keys) == expected => {
                Ok(Measurement::Throughput {
                    sample_rates: vec![keys as f64 / elapsed.as_secs_f64()],
                    cpu_per_unit: cpu.map(|cpu| cpu.div_f64(keys as f64)),
                    p99: elapsed,
                })
            }
            actual => Err(Error::UnexpectedReply(format!(
                "DBSIZE is {actual} after the restart, expected {expected}"
            ))),
        }
    }
}
