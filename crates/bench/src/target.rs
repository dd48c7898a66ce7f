//! A system under test, with its load and the samples collected so far.

use std::time::Duration;

use latchdb_testkit::Signal;

use crate::error::Result;
use crate::generator::Driver;
use crate::latency::Latencies;
use crate::measurement::Measurement;
use crate::server::ServerProcess;
use crate::system;

pub struct Target {
    driver: Box<dyn Driver>,
    processes: Processes,
    /// The number of operations that one of the driver's units counts as.
    batch_size: u32,
    totals: Totals,
}

enum Processes {
    /// The null server is a thread of this process.
    None,
    /// It is suspended between samples, so that its background work runs only in its own samples.
    Single(Box<ServerProcess>),
    /// The pids of replicated servers. They keep running, since suspending them causes elections.
    Group(Vec<u32>),
}

#[derive(Default)]
struct Totals {
    sample_rates: Vec<f64>,
    operation_count: u64,
    latencies: Latencies,
    /// `None` before the warm-up, or if the system does not report it.
    cpu_time: Option<Duration>,
    cpu_interval_start: Option<Duration>,
}

impl Target {
    pub fn for_server(driver: Box<dyn Driver>, server: ServerProcess) -> Self {
        Self::new(driver, Processes::Single(Box::new(server)), 1)
    }

    pub fn for_group(driver: impl Driver + 'static, pids: Vec<u32>, batch_size: u32) -> Self {
        Self::new(Box::new(driver), Processes::Group(pids), batch_size)
    }

    pub fn for_null_server(driver: impl Driver + 'static) -> Self {
        Self::new(Box::new(driver), Processes::None, 1)
    }

    fn new(driver: Box<dyn Driver>, processes: Processes, batch_size: u32) -> Self {
        Self { driver, processes, batch_size, totals: Totals::default() }
    }

    /// Runs a sample and discards it.
    pub fn warm_up(&mut self, duration: Duration) -> Result<()> {
        self.run_sample(duration)?;
        self.totals = Totals { cpu_time: Some(Duration::ZERO), ..Totals::default() };
        self.start_cpu_interval();
        Ok(())
    }

    pub fn run_sample(&mut self, duration: Duration) -> Result<()> {
        match &mut self.processes {
            Processes::None => {}
            Processes::Single(server) => server.signal_all(Signal::CONT),
            Processes::Group(_) => self.start_cpu_interval(),
        }
        let sample = self.driver.run_sample(duration)?;
        match &mut self.processes {
            Processes::None => {}
            Processes::Single(server) => server.signal_all(Signal::STOP),
            Processes::Group(_) => self.end_cpu_interval(),
        }
        let operation_count = sample.units * u64::from(self.batch_size);
        self.totals.sample_rates.push(operation_count as f64 / sample.elapsed.as_secs_f64());
        self.totals.operation_count += operation_count;
        self.totals.latencies.merge(sample.latencies);
        Ok(())
    }

    /// Returns the measurement and, for a single server, that server, still suspended.
    pub fn finish(mut self) -> (Measurement, Option<ServerProcess>) {
        if let Processes::Single(_) = self.processes {
            self.end_cpu_interval();
        }
        let Totals { sample_rates, operation_count, latencies, cpu_time, .. } = self.totals;
        let cpu_per_unit = cpu_time.map(|time| time.div_f64(operation_count.max(1) as f64));
        let server =
            if let Processes::Single(server) = self.processes { Some(*server) } else { None };
        (Measurement::Throughput { sample_rates, cpu_per_unit, p99: latencies.p99() }, server)
    }

    /// A single server has one interval, from the warm-up to the end. A group has one per sample,
    /// which excludes the heartbeats between samples.
    fn start_cpu_interval(&mut self) {
        self.totals.cpu_interval_start = self.get_cpu_time();
    }

    fn end_cpu_interval(&mut self) {
        let interval = self.get_cpu_time().zip(self.totals.cpu_interval_start);
        let cpu_time = interval.map(|(end, start)| end.saturating_sub(start));
        self.totals.cpu_time =
            self.totals.cpu_time.zip(cpu_time).map(|(total, cpu_time)| total + cpu_time);
    }

    fn get_cpu_time(&self) -> Option<Duration> {
        match &self.processes {
            Processes::None => None,
            Processes::Single(server) => system::get_cpu_time(server.pid()),
            Processes::Group(pids) => pids.iter().copied().map(system::get_cpu_time).sum(),
        }
    }
}
