//! The destination and level of the server's log messages.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;

use latchdb_settings::{LogLevel, Settings};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt, reload};

/// Global, because the subscriber that it controls is global.
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

/// Installs the global subscriber. Call it once. Fails if `logfile` cannot be opened for writing.
pub fn init(settings: &Settings) -> io::Result<()> {
    let path = settings.logfile.clone();
    path.as_deref().map(open_log_file).transpose()?;
    // Reopening the file for each line allows rotation without a signal, as in Redis.
    let writer = move || -> Box<dyn Write> {
        match path.as_deref().map(open_log_file) {
            Some(Ok(file)) => Box::new(file),
            _ => Box::new(io::stderr()),
        }
    };
    let (filter, handle) = reload::Layer::new(build_filter(settings.loglevel));
    let format_layer =
        fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    Registry::default().with(filter).with(format_layer).init();
    FILTER.get_or_init(|| handle);
    Ok(())
}

pub(crate) fn set_level(level: LogLevel) {
    if let Some(handle) = FILTER.get() {
        handle.reload(build_filter(level)).expect("the subscriber lasts as long as the process");
    }
}

fn open_log_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

/// Dependencies log only at `debug`, because what they report as an error is often routine here.
fn build_filter(level: LogLevel) -> Targets {
    let (latchdb_level, dependency_level) = match level {
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::INFO),
        LogLevel::Verbose => (LevelFilter::DEBUG, LevelFilter::OFF),
        LogLevel::Notice => (LevelFilter::INFO, LevelFilter::OFF),
        LogLevel::Warning => (LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Nothing => (LevelFilter::OFF, LevelFilter::OFF),
    };
    Targets::new().with_target("latchdb", latchdb_level).with_default(dependency_level)
}
